from tests.helpers import DATA, run


def test_a_verified_fix_leads_with_the_chart_of_the_change(tmp_path):
    before, after = (DATA / f"nginx/story/gem-server-loopback-{side}.log.gz" for side in ("before", "after"))
    notebook = tmp_path / "fix.ipynb"
    assert run("notebook", after, "--before", before, "-o", notebook).exit_code == 0
    assert "incident.plot('change')" in notebook.read_text()
