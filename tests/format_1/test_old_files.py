"""A cache, runs and studies that a release wrote still open, and give the outputs that they gave then."""

import json
import shutil

import pytest
from safetensors.numpy import load_file

import nodelore
from nodelore.cli import run
from tests.format_1.make import CASES, MINILM_FEATURES, SAVED, build_tables, compute_outputs, read_graphs
from tests.projects import read_directory_contents


@pytest.fixture(autouse=True)
def old_cache(empty_cache):
    return shutil.copytree(SAVED / "cache", empty_cache, dirs_exist_ok=True)


def assert_saved_outputs(case, loaded_run):
    expected = json.loads((SAVED / f"{case}.json").read_text())
    actual = compute_outputs(case, loaded_run)
    for name, column in expected.items():
        for actual_value, expected_value in zip(actual[name], column, strict=True):
            assert actual_value == pytest.approx(expected_value, abs=1e-4), name


def test_the_cache_still_serves_every_feature(old_cache):
    features = nodelore.featurize(nodelore.read(**build_tables(), label="topic"), **MINILM_FEATURES)
    assert (features.encoded_count, features.cached_count) == (0, 24)
    assert read_directory_contents(old_cache) == read_directory_contents(SAVED / "cache")


@pytest.mark.parametrize("case", CASES)
def test_a_run_predicts_the_same_without_encoding_and_renders_its_report(case, old_cache, tmp_path):
    assert_saved_outputs(case, nodelore.load(SAVED / case))
    assert read_directory_contents(old_cache) == read_directory_contents(SAVED / "cache")
    assert run(["report", str(SAVED / case), "-o", str(tmp_path / "report.html")]) == 0


@pytest.mark.parametrize("case", CASES)
def test_fine_tuning_with_no_step_size_keeps_every_network_weight(case, tmp_path):
    tuned_run = nodelore.train(read_graphs(case), start_from=SAVED / case, epochs=1, lr=1e-12)
    saved_weights, tuned_weights = (
        load_file(directory / "model" / "weights.safetensors")
        for directory in (SAVED / case, tuned_run.save(tmp_path / "tuned"))
    )
    encoder_keys = [key for key in saved_weights if key.startswith(("seed/0/deep.", "seed/0/wide."))]
    assert encoder_keys
    for key in (key for key in encoder_keys if ".norm.running_" not in key and "num_batches" not in key):
        assert tuned_weights[key] == pytest.approx(saved_weights[key], abs=1e-5), key


@pytest.mark.parametrize(("study", "expected_text"), [("comparison", "model.type=gcn"), ("tuning", "gcniii")])
def test_a_study_renders_its_report(study, expected_text, tmp_path):
    assert run(["report", str(SAVED / "studies" / study), "-o", str(tmp_path / "report.html")]) == 0
    assert expected_text in (tmp_path / "report.html").read_text()


def test_the_best_run_of_a_tuning_predicts_the_same():
    tuned_run = nodelore.load(SAVED / "studies" / "tuning")
    actual = tuned_run.predict(**build_tables())
    assert actual["prediction"] == tuned_run.predictions["prediction"]
    assert actual["confidence"].to_numpy() == pytest.approx(tuned_run.predictions["confidence"].to_numpy(), abs=1e-4)
