from manual import run


def test_the_page_on_any_model_runs(tmp_path):
    names = run("any-model.md", {}, tmp_path)
    assert names["verdict"].decision == "better"
    assert (tmp_path / "model.json").is_file()
