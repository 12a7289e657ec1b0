import itertools
import json
import os
import pty
import shutil
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from click.testing import CliRunner

import ttc
from ttc import advice, cli, terminal
from ttc.executable import compile_model
from ttc.hardware.cards import CARDS
from ttc.runtime import estimate
from ttc.runtime.model import Options

NAME = "</script><img src=x onerror=alert(1)> \x1b[2J/*DATA*/"


def ones(*shapes):
    return [np.ones(shape, "bfloat16") for shape in shapes]


def profile(function, arrays, **options):
    return ttc.compile(jax.jit(function).lower(*arrays)).profile(*arrays, **options)


def tanh_chain(x):
    for _ in range(12):
        x = jnp.tanh(x)
    return x


def invoke(*args):
    result = CliRunner().invoke(cli.main, list(map(str, args)), catch_exceptions=False)
    assert (result.exit_code, result.stderr) == (0, "")
    return result.stdout


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A matmul in a loop of three trips, with markup in all its names."""

    def function(x):
        return jax.lax.scan(lambda y, _: (jnp.tanh(y @ x), None), x, length=3)[0]

    model = compile_model(jax.jit(function).lower(*ones((96, 96))), Options(spatial=False))
    programs = tuple(replace(p, name=NAME + p.name, sources=(NAME,)) for p in model.programs)
    path = tmp_path_factory.mktemp("profile") / "m.ttc"
    ttc.Executable(replace(model, name=NAME, programs=programs)).save(path)
    return path


@pytest.mark.parametrize(
    ("function", "shapes", "limit"),
    [
        (jnp.negative, [(32, 32)], "dispatch"),
        (jnp.add, [(2048, 2048)] * 2, "DRAM"),
        (tanh_chain, [(1024, 1024)], "math"),
        (tanh_chain, [(32, 64)], "idle cores"),
    ],
)
def test_the_limit_is_found(function, shapes, limit):
    (row,) = profile(function, ones(*shapes), timing_only=True).summary()["programs"]
    assert row["limit"] == limit
    assert all(0 <= row[name] <= 1 for name in row if name.endswith(("_use", "_share")))


def test_timing_only_gives_the_same_times_and_no_outputs():
    def function(table, x):
        return table[jnp.argmax(x @ x, axis=1)]

    arrays = ones((64, 64), (64, 64))
    full, quick = (profile(function, arrays, timing_only=flag) for flag in (False, True))
    assert quick.summary() == full.summary()
    assert (len(full.outputs), quick.outputs) == (1, [])


def test_timing_only_takes_the_branch_that_the_data_chooses():
    [x], function = ones((4,)), lambda x: jax.lax.cond(-x[0] < 0, lambda: x * x, lambda: x)
    executable = ttc.compile(jax.jit(function).lower(x), opt_level=0)
    with pytest.warns(UserWarning, match="no math is skipped"):
        quick = executable.profile(x, timing_only=True)
    assert quick.device_ns == executable.profile(x).device_ns


def test_timing_only_still_ends_a_loop_that_depends_on_data():
    def function(x):
        return jax.lax.while_loop(lambda x: x[0] < 9, lambda x: 2 * x, x)

    with pytest.warns(UserWarning, match="no math is skipped"):
        report = profile(function, ones((4,)), timing_only=True)
    assert report.device_ns == profile(function, ones((4,))).device_ns


def test_launches_that_no_trace_can_hold_wait_for_the_host():
    def branching(x):
        return jax.lax.cond(x[0] > 0, jnp.tanh, jnp.exp, x)

    traced, untraced = (profile(function, ones((4,))) for function in (jnp.tanh, branching))
    count, host_ns = len(untraced.programs), CARDS["p150"].timing.untraced_launch_ns
    assert untraced.device_ns == pytest.approx(count * host_ns)
    assert traced.device_ns < host_ns / 5
    assert [each.summary()["untraced_launches"] for each in (traced, untraced)] == [0, count]
    assert f"({count} without a trace)" in str(untraced)
    assert "trace" not in str(traced)
    executable = ttc.compile(jax.jit(branching).lower(*ones((4,))))
    assert estimate.cost(executable._launcher).device_ns == pytest.approx(untraced.device_ns)


def test_text_and_json_add_up_the_launches(saved):
    summary = json.loads(invoke("profile", saved, "--json"))
    rows = summary["programs"]
    (matmul,) = (row for row in rows if row["flops"] >= 3 * 2 * 96**3)
    assert matmul["launches"] == 3 and matmul["matrix_use"] > 0
    assert sum(row["device_ns"] for row in rows) == pytest.approx(summary["device_ns"])
    text = invoke("profile", saved)
    assert "predicted" in text and matmul["advice"] in text and "\x1b" not in text


def test_the_trace_has_a_track_for_each_processor_and_no_overlaps(saved, tmp_path):
    summary = json.loads(invoke("profile", saved, "--json", "--trace", tmp_path / "t.json"))
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    threads = [event["args"]["name"] for event in events if event["name"] == "thread_name"]
    assert threads.count("reader") == max(row["cores"] for row in summary["programs"])
    slices = sorted((e["tid"], e["ts"], e["ts"] + e["dur"]) for e in events if e["ph"] == "X")
    for (track, _, end), (next_track, begin, _) in itertools.pairwise(slices):
        assert track != next_track or end <= begin + 1e-6
    assert max(end for *_, end in slices) == pytest.approx(summary["device_ns"] / 1e3, abs=1e-3)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.classes, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.classes += (dict(attributes).get("class") or "").split()

    def handle_data(self, data):
        self.text += data * (self.tags[-1:] != ["script"])


def in_browser(path):
    """The document once its script has run."""
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("needs Chromium")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={path}.d"]
    return subprocess.run(
        [*command, path.as_uri()], capture_output=True, timeout=120
    ).stdout.decode()


def layers(x, *weights):
    for n, w in enumerate(weights):
        with jax.named_scope(f"block_{n}"):
            with jax.named_scope("up"):
                y = jax.nn.relu(x @ w)
            with jax.named_scope(NAME.replace("/", "")):
                x = jnp.einsum("ij,kj->ik", y, w)
    with jax.named_scope("head"):
        return jnp.cumsum(x, 0)


@pytest.fixture(scope="module")
def layered():
    arrays = ones(*[(128, 128)] * 4)
    lowered = jax.jit(layers).lower(*arrays)
    return [ttc.compile(lowered, spatial=each).profile(*arrays) for each in (False, True)]


def test_time_is_grouped_by_module_and_line_also_inside_a_pipeline(layered):
    assert len(layered[1].programs) < len(layered[0].programs)
    for report in layered:
        summary = report.summary()
        rows = [(row["own_name"][:8], row["depth"], row["count"]) for row in summary["modules"]]
        assert rows == [("block_*", 0, 3), ("up", 1, 1), ("<script>", 1, 1), ("head", 0, 1)]
        for table in [r for r in summary["modules"] if not r["depth"]], summary["source_lines"]:
            assert sum(row["device_ns"] for row in table) == pytest.approx(report.device_ns)
        line = f"stablehlo.dot_general at {__file__}:{layers.__code__.co_firstlineno + 4}"
        assert line in [row["name"] for row in summary["source_lines"]]
        assert "block_* (x3)" in str(report)


def test_a_results_change_of_layout_counts_for_the_line_that_made_it():
    arrays = ones((2, 32, 8, 8), (32, 32, 3, 3))
    lowered = jax.jit(lambda x, w: jax.lax.conv(x, w, (1, 1), "SAME")).lower(*arrays)
    sources = [each.sources for each in ttc.compile(lowered, spatial=False)._model.programs]
    assert all(__file__ in source for own in sources for source in own), sources


def test_two_profiles_are_compared_in_the_terminal_and_on_a_page(layered, tmp_path):
    paths = tmp_path / "old.json", tmp_path / "new.json"
    for path, report, encoding in zip(paths, layered, ("utf-8-sig", "utf-16"), strict=True):
        path.write_text(json.dumps(report.summary()), encoding)
    printed = invoke("compare", *paths, "--html", tmp_path / "c.html")
    change = f"{layered[1].device_ns / layered[0].device_ns - 1:+.0%}"
    assert printed.splitlines()[3].endswith(change) and "block_*.up" in printed
    assert "\x1b" not in printed
    page = Page(in_browser(tmp_path / "c.html"))
    assert f"predicted: {change}" in page.text and "onerror=alert(1)" in page.text
    assert "img" not in page.tags and page.tags.count("script") == 2


@pytest.mark.parametrize(
    "content", [b"", b"[1]", b"{}", b'{"name": "x", "target": 1, "device_ns": null}']
)
def test_what_is_no_profile_is_refused(content, tmp_path):
    (path := tmp_path / "p.json").write_bytes(content)
    with pytest.raises(ttc.InvalidInputError, match=r"p\.json: not what ttc profile"):
        ttc.Comparison(path, path)


def test_advice_gives_the_gain_that_it_predicts():
    arrays = ones((32, 1024), (1024, 1024))
    lowered, weights = jax.jit(lambda x, w: x @ w).lower(*arrays), {"w": arrays[1]}
    report = ttc.compile(lowered, target="n150", weights=weights).profile(
        arrays[0], timing_only=True
    )
    found = ttc.advise(report)
    assert {"--weight-dtype bfp8_b", "--target p150"} <= {each.flags for each in found}
    assert found[0].gain == max(each.gain for each in found) and found[0].flags in str(report)
    followed = ttc.compile(lowered, weights=weights, **{"target": "n150"} | found[0].options)
    assert followed.profile(arrays[0]).device_ns == pytest.approx(found[0].device_ns, rel=0.01)


def test_the_page_draws_the_chip_and_keeps_names_as_text(saved, tmp_path):
    summary = json.loads(invoke("profile", saved, "--json", "--html", tmp_path / "p.html"))
    text = in_browser(tmp_path / "p.html")
    page = Page(text)
    longest = max(summary["programs"], key=lambda row: row["device_ns"])
    counts = [page.classes.count(name) for name in ("worker", "dram", "used")]
    assert counts == [110, 24, longest["cores"]] and "link" in page.classes
    assert page.tags.count("svg") == 6 and '="NaN' not in text
    assert f"{longest['name']} is limited by" in page.text and "void kernel_main()" in page.text
    assert "img" not in page.tags and page.tags.count("script") == 2
    assert summary["source_lines"][0]["name"] in page.text


def test_an_empty_profile_has_every_form(tmp_path):
    with ttc.profile() as report:
        pass
    report.save_trace(tmp_path / "t.json")
    report.save_html(tmp_path / "p.html")
    assert str(report) == "profile: 0 launches, 0.0 us predicted"
    assert len(json.loads((tmp_path / "t.json").read_text())["traceEvents"]) == 1


def test_devices_lists_and_draws_the_cards():
    cards = json.loads(invoke("devices", "--json"))
    assert [(card["name"], card["cores"], card["dram_gb_per_s"]) for card in cards[:3]] == [
        ("p150", 110, 512),
        ("p100", 110, 448),
        ("n150", 64, 288),
    ]
    assert " 1  D  T  T  T  T  D  T  T  T  T " in invoke("devices", "n150")
    systems = {each["name"]: (each["chips"], each["cores"], each["links"]) for each in cards}
    assert (systems["t3k"], systems["galaxy"]) == ((8, 56, 1), (32, 72, 4))
    assert "[ 4]-1-[ 5]-1-[ 6]-1-[ 7]" in invoke("devices", "t3k")


def test_a_terminal_shows_progress_and_the_cores(saved, monkeypatch):
    ours, theirs = pty.openpty()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(terminal, "_QUIET_SECONDS", 0)
    with open(theirs, "w") as screen, open(ours, "rb", buffering=0) as shown:
        monkeypatch.setattr(sys, "stderr", screen)
        with terminal.showing_progress():
            report = ttc.load(saved).profile(*ones((96, 96)))
        screen.write("end")
        screen.flush()
        text = b""
        while not text.endswith(b"end"):
            text += shown.read(1 << 16)
    last = text.decode().rpartition(f"{len(report.programs)} launches done")[2]
    assert last.count("# ") == report.programs[-1].cores and "\x1b[2J" not in text.decode()
    assert last.count("# ") + last.count(". ") == np.prod(CARDS["p150"].grid)


def test_advice_names_a_batch_and_a_sharding(monkeypatch):
    monkeypatch.setattr(advice, "_of_formats", lambda _: ())
    monkeypatch.setattr(advice, "_MORE_CHIPS", {})
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 1024"), "bfloat16")
    exported = jax.export.export(jax.jit(jnp.negative))(rows)

    def profiled(**options):
        executable = ttc.compile(exported, "p300", **{"input_shapes": [(512, 1024)]} | options)
        return executable.profile(*ones(executable.arguments[0].shape), timing_only=True)

    report = profiled()
    found = {each.flags: each for each in ttc.advise(report)}
    for flags, runs in (("--input-shape 2048x1024", 4), ("--data-parallel", 1)):
        followed = profiled(**found[flags].options).device_ns
        assert followed == pytest.approx(found[flags].device_ns, rel=0.01)
        assert 1 - followed / runs / report.device_ns == pytest.approx(found[flags].gain, abs=0.01)
