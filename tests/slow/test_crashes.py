import pytest
from crashes import kill_and_resume


@pytest.mark.timeout(3000)
def test_a_hundred_kills():
    kill_and_resume(100)
