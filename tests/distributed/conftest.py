import pytest


@pytest.fixture(scope="module")
def backend(request):
    if request.param == "ray":
        request.getfixturevalue("cluster")
    return request.param
