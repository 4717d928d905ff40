import re
import subprocess
import sys

import pytest

from rubyperf_analysis.common.secrets import make_private_label, mask_secrets


def test_a_label_names_the_field_and_tells_values_apart():
    labels = {make_private_label("client", f"203.0.113.{last}") for last in range(5)}
    assert len(labels) == 5
    assert all(re.fullmatch(r"client-[0-9a-f]{6}", label) for label in labels)


def test_a_label_is_the_same_in_another_run_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    program = "from rubyperf_analysis.common.secrets import make_private_label as label; print(label('account', '7'))"
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.strip() == make_private_label("account", "7")
    assert not list(tmp_path.iterdir())


def test_a_label_depends_on_the_key(monkeypatch):
    monkeypatch.setenv("RUBYPERF_LABEL_KEY", "team")
    # printf account=7 | openssl dgst -sha256 -hmac team
    assert make_private_label("account", "7") == "account-d76324"
    monkeypatch.delenv("RUBYPERF_LABEL_KEY")
    assert make_private_label("account", "7") != "account-d76324"


@pytest.mark.parametrize(
    "name",
    [
        "http://app.test/reset/eyJhbGciOiJIUzI1NiJ9.{}x9Yz",
        "/unsubscribe/{}@example.com",
        "API_KEY={} ruby bench.rb",
        "curl -H 'Authorization: Bearer {}' localhost:3000/",
        "curl -u ann:{} localhost:3000/",
    ],
)
def test_a_secret_in_the_name_of_a_timing_becomes_a_checksum(name):
    first, second = mask_secrets(name.format("hunter")), mask_secrets(name.format("gatherer"))
    assert "hunter" not in first
    assert first != second
    assert mask_secrets(first) == first


@pytest.mark.parametrize(
    "name",
    ["TZ=UTC ruby -u bench.rb", "http://127.0.0.1:3000/api/v1/orderItems/42.json", "/specs.4.8.gz", "/users/:id"],
)
def test_a_name_without_a_secret_stays(name):
    assert mask_secrets(name) == name


def test_paging_may_stay_readable_and_still_pairs_with_its_checksum():
    assert mask_secrets("/items?page=2&per=50", keep_paging=True) == "/items?page=2&per=50"
    assert "1234" not in mask_secrets("/items?page=2&pin=1234", keep_paging=True)
    assert (
        mask_secrets(mask_secrets("/items?page=2", keep_paging=True))
        == mask_secrets("/items?page=2")
        != "/items?page=2"
    )
