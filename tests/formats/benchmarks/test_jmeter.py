"""Rows written out here are synthetic, in JMeter's layout."""

import pytest

import rubyperf_analysis as rp
from rubyperf_analysis.source import stream
from tests.helpers import DATA, refusal, row, summarize

DEFAULT = DATA / "timings/jmeter-default.jtl"
REDIRECTS = DATA / "timings/jmeter-redirect-subresults.jtl"
HEADER = "timeStamp,elapsed,label,responseCode,responseMessage,threadName,success\n"


def read(*rows):
    return summarize("-", stdin=HEADER + "".join(f"1798176642195,{each}\n" for each in rows))


def test_events_end_after_their_elapsed_time_and_keep_the_query():
    events = rp.load(DEFAULT).events
    assert events["time"][0].timestamp() == pytest.approx(1798176642.195 + 0.168, abs=1e-4)
    assert (events["uri"][3], events["label"][3]) == ("/search?q=a,b", "検索, with a comma")


@pytest.mark.parametrize("chunk_bytes", [700, 1 << 20])
def test_sub_results_are_left_out_as_jmeters_summariser_does(monkeypatch, chunk_bytes):
    monkeypatch.setattr(stream, "CHUNK_BYTES", chunk_bytes)
    assert summarize(REDIRECTS)["totals"]["requests"] == 40


def test_numbered_labels_are_no_sub_results():
    rows = "5,step,200,OK,t,true", "6,step-1,200,OK,t,true", "7,page-0,200,OK,t,true"
    assert read(*rows)["totals"]["requests"] == 3


def test_transactions_count_only_when_they_are_all_there_is():
    transaction = '9,buy,200,"Number of samples in transaction : 2, number of failing samples : 0",t,true'
    assert read("4,cart,200,OK,t,true", "5,pay,200,OK,t,true", transaction)["totals"]["total_s"] == 0.009
    assert read(transaction)["totals"]["requests"] == 1


def test_success_decides_what_is_an_error():
    rows = "1,a,200,OK,t,false", "1,b,503,Expected,t,true", "1,c,Non HTTP response code: x,Refused,t,false"
    assert {each["endpoint"]: each["errors"] for each in read(*rows)["rows"]} == {"a": 1, "b": 0, "c": 1}


@pytest.mark.parametrize("chunk_bytes", [30, 1 << 20])
def test_a_quoted_field_may_span_lines(monkeypatch, chunk_bytes):
    monkeypatch.setattr(stream, "CHUNK_BYTES", chunk_bytes)
    summary = read('3,a,500,"one\n\nsaid ""no"", then\nthree",t,false', "4,a,200,OK,t,true")
    assert (row(summary, endpoint="a")["total_s"], summary["skipped_lines"]) == (0.007, 0)


def test_a_torn_quote_loses_only_its_own_line():
    summary = read('3,"torn', "4,a,200,OK,t,true", '5,a,200,"O,K",t,true')
    assert (summary["totals"]["requests"], summary["skipped_lines"]) == (2, 1)


@pytest.mark.parametrize("delimiter", "\t;|")
def test_other_delimiters(delimiter):
    assert summarize("-", stdin=REDIRECTS.read_text().replace(",", delimiter))["rows"] == summarize(REDIRECTS)["rows"]


def test_joined_files():
    assert summarize("-", stdin=DEFAULT.read_text() * 2)["totals"]["requests"] == 360
    assert "columns change at line 182" in refusal("summarize", "-", stdin=DEFAULT.read_text() + HEADER)


def test_formatted_time_stamps():
    rows = "2026/12/25 05:30:42.000,500,a,200,OK,t,true\n2026/12/25 05:30:44.000,750,a,200,OK,t,true\n"
    summary = summarize("-", stdin=HEADER + rows)
    assert summary["totals"]["duration_s"] == 2.25
    assert "UTC" in summary["warnings"][0]


def test_columns_are_not_guessed_without_a_header():
    assert "print_field_names" in refusal("summarize", "-", stdin=DEFAULT.read_text().partition("\n")[2])


def test_a_file_that_passed_through_a_spreadsheet():
    summary = summarize("-", stdin=HEADER + "1798176642195, 168.0, a, 200.0, OK, t, TRUE\nTotal,168,,,,,\n")
    assert (summary["totals"]["total_s"], summary["totals"]["errors"], summary["skipped_lines"]) == (0.168, 0, 1)
