import numpy as np
import pytest

from otgnet_jax.data.load import load
from otgnet_jax.errors import InputError
from otgnet_jax.tables.times import parse_times


@pytest.mark.parametrize(
    "spelling",
    [
        "2024-01-31T18:05:00",
        "2024-01-31 18:05",
        "2024-01-31T18:05:00Z",
        "2024-01-31 19:05:00+01:00",
        "2024-01-31 18:05:00 UTC",
        "2024/1/31 13:05:00 -0500",
        "31/01/2024 18:05",
        "1/31/2024 6:05 PM",
        "1/31/24 18:05",
        "31.01.2024 18:05:00,000",
        "31 Jan 2024 18:05",
        "31-JAN-24 18:05",
        "January 31st, 2024, 6:05pm",
        "Wed, 31 Jan 2024 18:05:00 GMT",
        "20240131180500",
        "20240131180500.0",
    ],
)
def test_date_spellings(spelling):
    values, dated = parse_times([spelling])
    assert dated
    assert values.view("datetime64[ns]")[0] == np.datetime64("2024-01-31T18:05")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["01/02/2024", "13/02/2024"], ["2024-02-01", "2024-02-13"]),
        (["01/02/2024", "01/13/2024"], ["2024-01-02", "2024-01-13"]),
        (["01.02.2024", "2024-03", "Apr 2024"], ["2024-02-01", "2024-03-01", "2024-04-01"]),
        (["19691231", "20240229"], ["1969-12-31", "2024-02-29"]),
        (["1/31/2024 12:00 am", "1/31/2024 12:00 pm"], ["2024-01-31T00", "2024-01-31T12"]),
        (["31.1.2024 0:00:00.000000001"], ["2024-01-31T00:00:00.000000001"]),
    ],
)
def test_date_columns(cells, expected):
    assert np.array_equal(parse_times(cells).values, np.array(expected, "M8[ns]").view(np.int64))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["-1", "+2", "3.0", "4e2"], [-1, 2, 3, 400]),
        (["1700000000000000001", "1700000000000000002.0"], [17 * 10**17 + 1, 17 * 10**17 + 2]),
        (["20240131", "20240132"], [20240131, 20240132]),
        (["12,5", "1,234"], [12.5, 1.234]),
        (["1.234,5", "1\u00a0234,25"], [1234.5, 1234.25]),
        (["1,234.5", "1,234"], [1234.5, 1234.0]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["1.234", "1.2340000000000000"], [1.234, 1.234]),
    ],
)
def test_number_columns(cells, expected):
    values, dated = parse_times(cells)
    assert not dated
    assert values.tolist() == expected
    assert values.dtype == np.array(expected).dtype


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["2024-01-01", "01/02/2024"], "value 2.*ambiguous"),
        (["13/01/2024", "14/01/2024", "01/13/2024"], "value 3.*unlike the other rows"),
        (["5", "1,234"], "value 2.*ambiguous"),
        (["1.5", "2.5", "3,5"], "value 3.*unlike the other rows"),
        (["1", "2", "2024-01-01"], "value 3.*not a number"),
        (["2024-01-01", "2024-01-02", "7"], "value 3.*neither a number nor a date"),
        (["2024-02-30"], "nor a date"),
        (["9999-12-31"], "1678 to 2261"),
        (["2024-01-01 25:00"], "time of day"),
        (["2024-01-01 10:00+02:00", "2024-01-01 11:00"], "value 2.*no time zone"),
        (
            ["1704100000", "1704100060000", "1704100090"],
            "value 2.*milliseconds.*other rows like seconds",
        ),
        (["1704100000000", "1704100000.5", "1704100060000"], "value 2.*looks like seconds"),
        (["45322", "45323", "1704100000"], "value 3.*spreadsheet's days"),
        (["1", ""], "value 2.*is empty"),
        (["1", "NaN"], "value 2.*not a finite number"),
        (["1", "#N/A"], "value 2.*not a number"),
        (["1700000000.000000001", "1700000000.000000002"], "too many digits"),
        (["-9000000000000000000", "9000000000000000000"], "too far"),
        (["1e19", "10000000000000000001"], "too many digits"),
    ],
)
def test_unclear_times_are_refused(cells, message):
    with pytest.raises(InputError, match=message):
        parse_times(cells)


def test_typed_times_must_be_of_the_graphs_kind():
    assert parse_times("1970-01-01, 1970-01-02", dated=True).values.tolist() == [0, 86400 * 10**9]
    assert parse_times("20240131", dated=False).values.tolist() == [20240131]
    with pytest.raises(InputError, match="--periods: the data's times are dates"):
        parse_times("5,6", "--periods", dated=True)
    with pytest.raises(InputError, match="are numbers"):
        parse_times("2024-01-01", dated=False)


def test_a_point_may_mark_thousands_between_semicolons(folder):
    with pytest.raises(InputError, match=r"row 3: time '1\.234' is ambiguous"):
        load(folder("src;dst;time\na;b;987\na;b;1.234\n"))
    assert load(folder("src;dst;time\na;b;0.987\na;b;1.234\n")).time.tolist() == [0.987, 1.234]


@pytest.mark.parametrize("span", [1e5, 5e9, 5e12, 5e15])
def test_times_that_count_from_their_start_have_one_unit(span):
    times = np.linspace(0, span, 1001).astype(np.int64)
    assert parse_times(times.astype(str)).values.tolist() == times.tolist()
