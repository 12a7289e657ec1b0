import pytest
from runtime.models import ADD, DOUBLE, LESS, HostDevice, model_of

import ttc
from ttc.runtime import estimate
from ttc.runtime.launcher import Launcher
from ttc.runtime.model import Block, Case, Host, Launch, While

CHAIN = Block((0,), tuple(Launch(DOUBLE, (n,), (n + 1,)) for n in range(10)), (10,))
# Adds the constant 15 to the argument, three times.
COUNTED = Block(
    (0,), (While((0,), (3,), Block((1,), (Launch(ADD, (1, 15), (2,)),), (2,)), trips=3),), (3,)
)
# Doubles the first argument while it is less than the second.
UNTIL = Block(
    (0, 1),
    (
        While(
            (0,),
            (6,),
            body=Block((4,), (Launch(DOUBLE, (4,), (5,)),), (5,)),
            condition=Block((2,), (Launch(LESS, (2, 1), (3,)),), (3,)),
        ),
    ),
    (6,),
)
BRANCHES = (
    Block((), (), (1,)),
    Block((), (Launch(DOUBLE, (1,), (2,)),), (2,)),
    Block((), (), (15,)),
)
SWITCH = Block((0, 1), (Case(0, (3,), BRANCHES),), (3,))


def launch(main, *arguments, constants=(), host=None):
    device = HostDevice()
    return Launcher(model_of(main, constants), device, host).run(arguments), device


def test_a_launch_gets_addresses_then_columns_then_rows():
    outputs, device = launch(Block((0, 1), (Launch(ADD, (1, 0), (2,)),), (2,)), 3, 4)
    assert outputs == [7]
    assert device.args == [[200, 100, 300, 10, 11, 20, 21, 22]]


def test_buffers_are_freed_after_their_last_use():
    outputs, device = launch(CHAIN, 1)
    assert (outputs, device.peak, len(device.live)) == ([1024], 2, 0)


def test_a_launch_in_place_allocates_nothing():
    steps = (Launch(DOUBLE, (0,), (1,)), Launch(ADD, (1, 0), (2,), in_place=1))
    outputs, device = launch(Block((0,), steps, (2, 0)), 5)
    assert (outputs, device.made) == ([15, 5], 2)


def test_results_may_repeat_or_be_arguments_or_constants():
    assert launch(Block((0, 1), (), (0, 15, 0)), 3, 4, constants={15: 9})[0] == [3, 9, 3]


def test_a_counted_loop_reads_nothing_back_and_uploads_constants_once():
    device = HostDevice()
    launcher = Launcher(model_of(COUNTED, {15: 7}), device)
    assert (launcher.run([1]), launcher.run([2])) == ([22], [23])
    assert (device.uploads, device.downloads, device.peak) == (3, 2, 3)


@pytest.mark.parametrize(("start", "end"), [(3, 192), (100, 100)])
def test_a_loop_follows_its_condition(start, end):
    outputs, device = launch(UNTIL, start, 100)
    assert (outputs, device.peak) == ([end], 3)


def test_a_loop_may_swap_its_values_and_yield_outer_ones():
    loop = While((0, 1, 0), (5, 6, 7), Block((2, 3, 4), (), (3, 2, 1)), trips=3)
    assert launch(Block((0, 1), (loop,), (5, 6, 7)), 8, 9)[0] == [9, 8, 9]


@pytest.mark.parametrize(("index", "result"), [(0, 5), (1, 10), (2, 9), (3, 9), (-2, 9)])
def test_an_index_out_of_range_takes_the_last_branch(index, result):
    assert launch(SWITCH, index, 5, constants={15: 9})[0] == [result]


def test_a_host_step_needs_its_function():
    main = Block((0,), (Host("f", (0,), (1,)), Launch(DOUBLE, (1,), (2,))), (2,))
    assert launch(main, 4, host={"f": lambda arrays: [arrays[0] + 1]})[0] == [10]
    with pytest.raises(ttc.UnsupportedError, match="calls back into Python"):
        launch(main, 4)


def test_a_fault_names_the_source_and_holds_no_memory():
    def fail(*_):
        raise ttc.DeviceFaultError("deadlock")

    device = HostDevice()
    with pytest.raises(ttc.DeviceFaultError, match=r"(?s)deadlock.*double at model\.py:7") as kept:
        Launcher(model_of(CHAIN), device).run([1], fail)
    assert kept.value and not device.live


@pytest.mark.parametrize(
    ("main", "cost"),
    [
        (CHAIN, (100, 10, 10, 50)),
        (COUNTED, (60, 6, 3, 30)),
        (UNTIL, (2000, 3, 2)),
        (SWITCH, (1000, 1, 1)),
    ],
)
def test_the_cost_counts_known_trips_and_the_dearest_branch(main, cost):
    """The last two cannot be traced, so each of their launches waits for the host."""
    assert estimate.cost(Launcher(model_of(main, {15: 1}), HostDevice())) == estimate.Cost(*cost)


def test_the_footprint_follows_lifetimes():
    footprint = estimate.footprint(model_of(CHAIN, {15: 1}))
    assert (footprint.temporary_bytes, footprint.peak_bytes) == (4096, 4 * 4096)
