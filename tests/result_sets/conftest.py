import pytest

from support.archives import measured, packed, quiz_results, quiz_study
from support.project import Project


@pytest.fixture
def maker(tmp_path):
    return Project(tmp_path / "their 实验")


@pytest.fixture
def archive(maker):
    """A result set of a quiz, with its questions beside it."""
    quiz_study(maker)
    return packed(maker, measured(maker, quiz_results()))
