import pytest
from chats import chat_file, chat_model
from crashes import kill_and_resume


@pytest.mark.timeout(3000)
def test_a_hundred_kills():
    kill_and_resume(100)


def test_kills_during_lora():
    chat_model()
    kill_and_resume(1, [chat_file(), "--from", "base", "--lora", "2"])
