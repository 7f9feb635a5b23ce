import pytest

from topeka.report.plots import BOTTOM, LEFT, RIGHT, TOP, build_line_chart


def get_tick_labels(ticks):
    return [label for _, label in ticks]


def test_line_chart_has_round_ticks_from_zero():
    chart = build_line_chart([0, 25, 50], [4000, 7000, 10_000])
    assert get_tick_labels(chart.x_ticks) == ["0", "10", "20", "30", "40", "50"]
    assert get_tick_labels(chart.y_ticks) == ["0", "2k", "4k", "6k", "8k", "10k"]
    assert (chart.points[0][0], chart.y_ticks[0][0]) == (LEFT, BOTTOM)
    assert chart.points[-1] == (RIGHT, TOP)


def test_year_ticks_are_not_abbreviated():
    assert get_tick_labels(build_line_chart([1988, 2021], [1, 2]).x_ticks) == [
        "1990",
        "2000",
        "2010",
        "2020",
    ]


@pytest.mark.parametrize("ys", [[0, 0], [-3, -3], [-0.003, 0.017], [1e-30, 2e-30], [5, 1e18]])
def test_all_points_lie_within_plot_area(ys):
    chart = build_line_chart([7, 7], ys)
    assert all(LEFT <= x <= RIGHT and TOP <= y <= BOTTOM for x, y in chart.points)
