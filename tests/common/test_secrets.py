import re
import subprocess
import sys

from rubyperf_analysis.common.secrets import private_label


def test_a_label_names_the_field_and_tells_values_apart():
    labels = {private_label("client", f"203.0.113.{last}") for last in range(5)}
    assert len(labels) == 5
    assert all(re.fullmatch(r"client-[0-9a-f]{6}", label) for label in labels)


def test_a_label_is_the_same_in_another_run_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    program = "from rubyperf_analysis.common.secrets import private_label; print(private_label('account', '7'))"
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.strip() == private_label("account", "7")
    assert not list(tmp_path.iterdir())


def test_a_label_depends_on_the_key(monkeypatch):
    monkeypatch.setenv("RUBYPERF_LABEL_KEY", "team")
    # printf account=7 | openssl dgst -sha256 -hmac team
    assert private_label("account", "7") == "account-d76324"
    monkeypatch.delenv("RUBYPERF_LABEL_KEY")
    assert private_label("account", "7") != "account-d76324"
