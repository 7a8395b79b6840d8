"""The shared stories, in each framework of the main environment."""

import pytest
from frameworks import AsyncLangChain, LangChain, OpenAIAgents, PydanticAI
from stories import *  # noqa: F403


@pytest.fixture(params=[LangChain, AsyncLangChain, OpenAIAgents, PydanticAI])
def framework(request):
    return request.param
