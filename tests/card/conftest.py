import pytest

from support.card.runs import Runs


@pytest.fixture(scope="module")
def card(request, tmp_path_factory, card_library):
    """Runs work on the card, as Enflame's unless the test gives another accelerator."""
    runs = Runs(tmp_path_factory.mktemp("card"), getattr(request, "param", "gcu"), card_library)
    yield runs
    runs.close()


@pytest.fixture(params=["gpt2", "llama"])
def model(request):
    return request.getfixturevalue(request.param)
