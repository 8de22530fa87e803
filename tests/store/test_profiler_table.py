import pytest

import farm
from farm.report.text.summary import summary_lines


@pytest.fixture
def trial(row):
    def trial(name, median_us, status="passed", **columns):
        usual = {
            "device": "cpu",
            "timing": "measured",
            "kernel": "tiled",
            "shape": [8, 8],
            "tile": "[]",
            "loop_order": "ij",
            "params": '{"repeats": "auto"}',
            "program_hash": None,
            "repeats": 10,
            "min_us": median_us - 100,
            "mean_us": median_us,
            "max_us": median_us + 500,
            "noise": 0.02,
        }
        return row(name, status, median_us, **(usual | columns))

    return trial


def page(store):
    lines = list(summary_lines(farm.summary(store=store.path), 80))
    assert max(map(len, lines)) <= 80
    return lines


def test_each_trial_has_its_share_and_ties_follow_the_noise(store, record, trial):
    record(
        trial("best", 2000),
        trial("quiet", 2100, loop_order="ji"),
        trial("noisy", 2200, tile="[4,4]", noise=0.15),
        trial("slow", 3700, tile="[1,1]", repeats=1, noise=None, mean_us=37_000),
        trial("wrong", 1000, "failed"),
    )
    lines = page(store)
    start = lines.index("Profile of add 8x8 float32 on cpu (measured time)")
    assert lines[start + 1 : start + 7] == [
        "      %  total s  count  min ms    avg   max  median  noise  kernel",
        "*  20.0    0.020     10    1.90   2.00  2.50    2.00   2.0%  tiled ij",
        "   21.0    0.021     10    2.00   2.10  2.60    2.10   2.0%  tiled ji",
        "~  22.0    0.022     10    2.10   2.20  2.70    2.20  15.0%  tiled [4,4] ij",
        "   37.0    0.037      1    3.60  37.00  4.20    3.70      -  tiled [1,1] ij",
        "Total 0.100 s in 4 trials",
    ]
    assert farm.summary(store=store.path).ties["trial_id"].to_pylist() == ["noisy"]
    assert "farm explain" not in "".join(lines)


def test_simulated_times_stay_in_a_table_of_their_own(store, record, row, trial):
    simulated = row("sim", problem_id="q", shape=[8], tile="[8]", loop_order="i", params="{}")
    record(trial("real", 300), simulated)
    assert [line for line in page(store) if line.endswith("time)")] == [
        "Best add on d (simulated time)",
        "Profile of add 8x8 float32 on cpu (measured time)",
    ]
    assert farm.summary(store=store.path).measurements["trial_id"].to_pylist() == ["real"]


def test_a_long_table_still_shows_every_kernel(store, record, trial):
    tile = "[[144,144],[256,256],[1024,1024]]"
    fast = [trial(f"t{n}", 200 + n, op="matmul", kernel="simd", tile=tile) for n in range(15)]
    record(*fast, trial("naive", 9e7, op="matmul", kernel="parallel", loop_order="mkn"))
    lines = [line.strip() for line in page(store)]
    assert lines.count(f"simd {tile}") == 10 and "parallel mkn" in lines
    assert any(line.endswith("16 trials, 5 not shown") for line in lines)
