"""Runs of format version 1 report, sample and resume. Never edit their fixtures."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import ganntk
from tests.support import read_images


@pytest.fixture(autouse=True)
def copy_fixtures(use_temporary_working_directory):
    shutil.copytree(Path(__file__).parent / "format-1", "old")


def test_pixel_run_reports_resumes_and_samples():
    log = Path("old/pixels/metrics.jsonl").read_bytes()
    assert "Finished after 10 steps" in ganntk.report("old/pixels").read_text()
    assert ganntk.train(resume="old/pixels", steps=12).summary["step"] == 12
    assert Path("old/pixels/metrics.jsonl").read_bytes().startswith(log)
    assert ganntk.sample("old/pixels", count=2).count == 2


def test_config_keeps_its_kernel_its_reader_and_its_single_phase():
    settings = ganntk.train("old/pixels/config.toml", dry_run=True).settings
    assert settings.discriminator.patches[0].hidden_bias
    assert (settings.train.certified_steps, settings.data.layout) == (0, "plain")


def test_generator_draws_the_same_images_and_resumes():
    ganntk.sample("old/generator", seeds="0-3", out="again")
    np.testing.assert_allclose(read_images("again"), read_images("old/generator/images"), atol=1)
    assert ganntk.train(resume="old/generator", steps=42).summary["step"] == 42


def test_edited_guard_key_does_not_expose_copies_in_a_shared_report():
    config = Path("old/generator/config.toml")
    config.write_text(config.read_text().replace("guard = false", "guard = true"))
    assert "image/png" not in ganntk.report("old/generator", share=True).read_text()
    assert "image/png" in ganntk.report("old/pixels", share=True).read_text()
