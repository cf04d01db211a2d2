"""Models from Hugging Face, in its usual cache. A cached model touches no network."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from huggingface_hub import constants

from gptcli.checkpoint.configs import read_config
from gptcli.checkpoint.folder import Folder
from gptcli.checkpoint.tensors import INDEX, WEIGHTS, refuse_pickle, shard_names
from gptcli.errors import GptError, note
from gptcli.limits import require_memory
from gptcli.model.parameters import count_parameters

_MODULES = "modules.json"
_SMALL_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "1_Pooling/config.json",
    "sentence_bert_config.json",
    _MODULES,
)


def fetch(repository: str, *, weights: bool) -> Folder:
    folder = _cached(repository)
    if folder and _is_complete(folder, weights):
        return folder
    with _explaining(repository):
        return _download(repository, weights)


def add_sentence_files(folder: Folder) -> None:
    """transformers caches a sentence model without the files that say how it pools."""
    root = folder.path.parent.parent
    if (
        root.parent != Path(constants.HF_HUB_CACHE)
        or folder.has(_MODULES)
        or _absence(folder).exists()
    ):
        return
    repository = root.name.removeprefix("models--").replace("--", "/")
    try:
        with _explaining(repository):
            _download(repository, weights=False, revision=folder.path.name)
    except GptError:
        note(
            f"The cache has no pooling files for {repository} and the hub cannot be "
            "asked, so the mean is used."
        )


def _absence(folder: Folder) -> Path:
    """The cache's own way to record that a repository has no such file."""
    return folder.path.parent.parent / ".no_exist" / folder.path.name / _MODULES


def _cached(repository: str) -> Folder | None:
    """Found by the cache's documented layout: importing the download code takes 0.3 s."""
    root = Path(constants.HF_HUB_CACHE) / f"models--{repository.replace('/', '--')}"
    with suppress(OSError):
        return Folder(root / "snapshots" / (root / "refs" / "main").read_text().strip())
    return None


def _is_complete(folder: Folder, weights: bool) -> bool:
    if not (folder.has("tokenizer.json") or folder.has("merges.txt")):
        return False
    if not weights:
        return True
    sharded = folder.has(INDEX) and all(map(folder.has, shard_names(folder)))
    return folder.has("config.json") and (folder.has(WEIGHTS) or sharded)


def _download(repository: str, weights: bool, revision: str | None = None) -> Folder:
    """Only the files needed. Those that mark a model as complete come last."""
    from huggingface_hub import hf_hub_download, model_info

    # One request, with no retries: being offline should be reported at once.
    listing = model_info(repository, revision=revision or "main", timeout=30).siblings
    offered = [file.rfilename for file in listing or []]
    vocabulary = ["tokenizer.json"] if "tokenizer.json" in offered else ["vocab.json", "merges.txt"]
    if vocabulary[-1] not in offered:
        raise GptError(f"{repository} has neither tokenizer.json nor vocab.json with merges.txt.")
    if weights and WEIGHTS not in offered and INDEX not in offered:
        refuse_pickle(repository, offered)
        raise GptError(f"{repository} has no {WEIGHTS}.")

    for name in (*_SMALL_FILES, *vocabulary):
        if name in offered:
            folder = Folder(Path(hf_hub_download(repository, name, revision=revision)).parent)
    if _MODULES not in offered:
        _absence(folder).parent.mkdir(parents=True, exist_ok=True)
        _absence(folder).touch()
    if weights:
        _, config = read_config(folder.json("config.json"))  # refuse before the long download
        require_memory(2 * count_parameters(config), repository, "Choose a smaller model.")
        hf_hub_download(repository, WEIGHTS if WEIGHTS in offered else INDEX)
        for name in [] if WEIGHTS in offered else shard_names(folder):
            hf_hub_download(repository, name)
    return folder


@contextmanager
def _explaining(repository: str) -> Iterator[None]:
    """Tell a gated model, a wrong name and a missing network apart."""
    from huggingface_hub import errors

    try:
        yield
    except GptError:
        raise
    except Exception as error:  # the HTTP library's errors arrive as they are, and share no base
        cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error
        if isinstance(cause, errors.GatedRepoError):
            problem = (
                f"{repository} is gated. Accept its terms at https://huggingface.co/{repository}, "
                "then run `hf auth login`."
            )
        elif isinstance(cause, errors.RepositoryNotFoundError | errors.HFValidationError):
            problem = (
                f"There is no model {repository!r}, here or on Hugging Face. "
                "Check the spelling; for a private model, run `hf auth login`."
            )
        elif isinstance(cause, errors.HfHubHTTPError):
            status = cause.response.status_code
            problem = (
                f"Hugging Face would not serve {repository} (HTTP {status}). Check "
                "the name, or try later."
            )
        elif isinstance(cause, OSError) and not isinstance(cause, ConnectionError):
            problem = f"Downloading {repository} failed: {cause}"
        else:
            problem = (
                f"{repository} is not in the cache, and Hugging Face cannot be reached: "
                f"are you offline? ({cause or error})"
            )
        raise GptError(problem) from None
