"""Install HEAD as a wheel, an sdist and a git URL outside the checkout, and use each install.

The PATH holds only git, so no C or C++ compiler can be found.

python tests/install.py python3.11 python3.12 python3.13
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
USE = """
import jax, numpy as np, ttc

assert jax.devices()[0].platform == "ttc"
x = np.linspace(-1, 1, 2000, dtype=np.float32).reshape(40, 50)
gradient = jax.jit(jax.grad(lambda x: jax.numpy.tanh(x).sum()))
np.testing.assert_allclose(gradient(x), 1 - np.tanh(x) ** 2, atol=1e-5)
exported = jax.export.export(gradient, platforms=["cpu"])(x)
np.testing.assert_array_equal(ttc.compile(exported.mlir_module_serialized).run(x)[0], gradient(x))
print("jax", jax.__version__)
"""


def run(*command, cwd, **settings):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment | settings, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"failed: {' '.join(map(str, command))}\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


def require_every_file(checkout, site):
    folders = tomllib.loads((checkout / "pyproject.toml").read_text())["tool"]["setuptools"]
    for package, folder in folders["package-dir"].items():
        for name in run("git", "ls-files", cwd=checkout / folder).splitlines():
            is_built = name.startswith("engine/") or name.endswith(".cpp")
            if not is_built and not site.joinpath(*package.split("."), name).exists():
                sys.exit(f"failed: {folder}/{name} was not installed")


def try_out(python, checkout, folder):
    """One environment serves all three forms, so that the dependencies are installed once."""
    venv, dist = folder / "venv", folder / "dist"
    run(python, "-m", "venv", venv, cwd=checkout)
    python, ttc = venv / "bin" / "python", venv / "bin" / "ttc"
    pip = python, "-m", "pip"
    run(*pip, "install", "build", cwd=folder)
    run(python, "-m", "build", "--outdir", dist, checkout, cwd=folder)
    [wheel], [sdist] = dist.glob("*.whl"), dist.glob("*.tar.gz")
    for form, source in {"wheel": wheel, "sdist": sdist, "git": f"git+{checkout.as_uri()}"}.items():
        run(*pip, "uninstall", "--yes", "ttc", cwd=folder)
        run(*pip, "install", "--no-compile", source, cwd=folder)
        require_every_file(checkout, next(venv.glob("lib/*/site-packages")))
        with tempfile.TemporaryDirectory(prefix="ttc é ") as home:
            where = {"cwd": home, "TTC_CACHE_DIR": f"{home}/cache"}
            run(python, checkout / "examples" / "mlp.py", "mlp.mlir", **where)
            run(ttc, "doctor", **where)
            run(ttc, "compile", "mlp.mlir", "-o", "mlp.ttc", **where)
            run(ttc, "run", "mlp.ttc", "--check", **where)
            run(ttc, "profile", "mlp.ttc", "--html", "mlp.html", **where)
            run(ttc, "export", "mlp.ttc", "mlp", **where)
            run(ttc, "run", checkout / "tests" / "api" / "version1.ttc", "--check", **where)
            versions = run(python, "-c", USE, JAX_PLATFORMS="ttc", **where)
        print(f"{run(python, '--version', cwd=folder)}, {versions}, {form}: ok", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="+", help="the interpreters to install for")
    parser.add_argument("--keep", type=Path, help="a new folder to leave the environments in")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        top = (arguments.keep or Path(temporary)).resolve()
        (top / "bin").mkdir(parents=True)
        (top / "bin" / "git").symlink_to(shutil.which("git"))
        code = "import sys; print(sys.executable)"
        pythons = [run(python, "-c", code, cwd=ROOT) for python in arguments.pythons]
        os.environ["PATH"] = str(top / "bin")
        run("git", "clone", "--quiet", ROOT, top / "checkout", cwd=ROOT)
        for number, python in enumerate(pythons):
            try_out(python, top / "checkout", top / str(number))


if __name__ == "__main__":
    main()
