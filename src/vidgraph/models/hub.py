"""Files from the Hugging Face hub: from the cache if they are there, with no network call."""

import re
from pathlib import Path

from vidgraph.schemas.errors import SetupError, UsageError


def is_hub_name(name: str) -> bool:
    return re.fullmatch(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", name, re.ASCII) is not None


def fetch_from_hub(repository: str, filename: str, revision: str | None = None) -> Path:
    """The file's path in the cache. Its folder is named after the commit."""
    import huggingface_hub as hub
    from huggingface_hub import errors

    try:
        cached = hub.try_to_load_from_cache(repository, filename, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        # Ask once first: without a connection, the download itself retries for half a minute.
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, filename, revision=revision))
        return Path(hub.hf_hub_download(repository, filename, revision=revision))
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise UsageError(
            f"{repository} is neither a folder here nor a model that the Hugging Face hub lets "
            "you read. Check the spelling or, for a private model, set HF_TOKEN."
        ) from error
    except errors.RemoteEntryNotFoundError as error:
        raise UsageError(f"The model {repository} has no {filename}.") from error
    except Exception as error:  # the hub's HTTP client, whose errors these are, varies by version
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        raise SetupError(
            f"Cannot download {repository} from the Hugging Face hub: {cause}. Check the "
            f"connection and the cache, {hub.constants.HF_HUB_CACHE}, or pass local weights."
        ) from error
