"""Vision-language models behind an OpenAI-compatible server, as methods: `chat:MODEL`."""

from .method import chat_class

__all__ = ["chat_class"]
