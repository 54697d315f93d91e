"""Names break between words, and numbers that round to zero have no sign."""

import pytest

from sklearn_xai import plots
from sklearn_xai.plots._text import fit, format_amounts, format_value, width_of
from tests.support.pictures import explanation_of, new_axes, words


@pytest.mark.parametrize(
    ("text", "width", "lines"),
    [
        ("Electronic check", 10, ["Electronic", "check"]),
        ("Electronic check", 9, ["Elec…onic", "check"]),
        ("a subscription", 12, ["a", "subscription"]),
        ("MonthlyCharges", 10, ["Monthly", "Charges"]),
        ("days_since_login", 12, ["days_since_", "login"]),
        ("Month-to-month", 10, ["Month-to-", "month"]),
        ("Contract = Month-to-month", 22, ["Contract", "= Month-to-month"]),
        ("slope ≤ -1.5e-05", 14, ["slope ≤", "-1.5e-05"]),
        ("years at the present address = 12", 14, ["years at the", "…address = 12"]),
        ("騒音のレベル", 8, ["騒音のレ", "ベル"]),
    ],
)
def test_lines_break_between_words(text, width, lines):
    assert fit(text, width, lines=2).split("\n") == lines


@pytest.mark.parametrize("width", range(4, 30))
def test_no_word_continues_on_the_next_line(width):
    text = "Bank transfer (automatic) or electronic check"
    lines = fit(text, width, lines=3).split("\n")
    assert len(lines) <= 3 and width_of("\n".join(lines)) <= width
    assert all(word in text.split() or "…" in word for line in lines for word in line.split())


def test_zero_has_no_sign():
    assert format_amounts([-0.5, -1e-5, 1e-5], signed=True) == ["−0.500", "0.000", "0.000"]
    assert format_amounts([-1200, -0.2]) == ["−1,200", "0"]
    assert format_value(-0.0) == "0"
    row = explanation_of([[0.5, -1e-6]], base=-0.5)
    for plot in (plots.waterfall, plots.force, plots.bar):
        assert "−0.000" not in words(plot(row, ax=new_axes()))
