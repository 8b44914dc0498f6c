import pytest

from rfs_guardrail.text.units import quantities_in, same_quantity


@pytest.mark.parametrize(
    ("written", "value"),
    [("$5k", 5000), ("-3 °C", -3), ("1 hour 30 minutes", 1.5), ("3/4", 0.75), ("3 x 10^8 m/s", 3e8), ("2 Mio", 2e6)],
)
def test_a_quantity_has_its_place_in_the_text(written, value):
    text = f"It was {written}, then."
    (quantity,) = quantities_in(text)
    assert text[quantity.start : quantity.end] == written
    assert quantity.value == value


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("$5k", "5,000 dollars", True),
        ("2 Mio. €", "€2M", True),
        ("五千米", "5 km", True),
        ("百分之五", "5%", True),
        ("14 days", "two weeks", True),
        ("100 °C", "212 °F", True),
        ("14 days", "14 weeks", False),
        ("$5k", "$5", False),
        ("5 mg", "5 g", False),
    ],
)
def test_quantities_are_compared_across_units(first, second, same):
    assert same_quantity(quantities_in(first)[0], quantities_in(second)[0]) == same
