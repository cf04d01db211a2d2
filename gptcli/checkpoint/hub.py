"""Models from Hugging Face, in its usual cache. A cached model touches no network."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from huggingface_hub import constants
lazy from huggingface_hub import errors, hf_hub_download, model_info

from gptcli.checkpoint.configs import read_config
from gptcli.checkpoint.folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS, Folder
from gptcli.checkpoint.tensors import INDEX, WEIGHTS, refuse_pickle, shard_names
from gptcli.checkpoint.vocabulary import vocabulary_files
from gptcli.errors import GptError
from gptcli.limits import require_memory
from gptcli.model.parameters import count_parameters

# Files that a repository may or may not have. The cache records that it has not.
_SETTINGS = (
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
)
_SENTENCE_FILES = (
    "1_Pooling/config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "modules.json",
)
_PATIENCE = 30  # seconds
_SHORT_PATIENCE = 5  # for a file that a cached model may do without


def fetch(repository: str, *, weights: bool, revision: str = "main") -> Folder:
    folder = _cached(repository, revision)
    if not (folder and _can_run(folder, weights)):
        with _explaining(repository, revision):
            return _download(repository, weights, revision, _PATIENCE)
    is_settled = _complete(folder, _SETTINGS) or _is_known(folder, "tokenizer_config.json")
    if not is_settled and vocabulary_files(folder.has):
        raise GptError(_incomplete(folder, "its tokenizer's settings"))
    return folder


def repository_of(folder: Folder) -> str | None:
    """The hub's name for a folder in the cache."""
    root = folder.path.parent.parent
    is_cached = root.parent == Path(constants.HF_HUB_CACHE)
    return root.name.removeprefix("models--").replace("--", "/") if is_cached else None


def add_sentence_files(folder: Folder) -> None:
    """transformers caches a sentence model without the files that say how it pools."""
    if _absence(folder, "modules.json").exists() or _complete(folder, _SENTENCE_FILES):
        return
    if not folder.has("modules.json"):
        raise GptError(_incomplete(folder, "the files that say how it pools"))


def add_files(folder: Folder, names: tuple[str, ...]) -> None:
    """Only modules.json names these files, so they did not come with the rest of the model."""
    if repository := repository_of(folder):
        with _explaining(repository):
            files = (
                model_info(repository, revision=folder.path.name, timeout=_PATIENCE).siblings or []
            )
            offered = [file.rfilename for file in files]
            if missing := [name for name in names if name not in offered]:
                step = missing[0].split("/")[0]
                refuse_pickle(f"{repository}/{step}", [n for n in offered if n.startswith(step)])
                raise GptError(f"{repository} has no {missing[0]}.")
            for name in names:
                hf_hub_download(repository, name, revision=folder.path.name)


def _incomplete(folder: Folder, what: str) -> str:
    return (
        f"The cache holds {repository_of(folder)} without {what}, and Hugging Face cannot be "
        "reached. Run this once with a network, or copy the model to a folder of your own."
    )


def _complete(folder: Folder, names: tuple[str, ...]) -> bool:
    """Fetch those that another program left out. False if the hub cannot be asked."""
    if all(_is_known(folder, name) for name in names):
        return True
    if not constants.HF_HUB_OFFLINE and (repository := repository_of(folder)):
        with suppress(GptError), _explaining(repository):
            _download(
                repository, weights=False, revision=folder.path.name, patience=_SHORT_PATIENCE
            )
            return True
    return False


def _is_known(folder: Folder, name: str) -> bool:
    return folder.has(name) or _absence(folder, name).exists()


def _absence(folder: Folder, name: str) -> Path:
    return folder.path.parent.parent / ".no_exist" / folder.path.name / name


def _cached(repository: str, revision: str) -> Folder | None:
    """Found by the cache's documented layout: importing the download code takes 0.3 s."""
    root = Path(constants.HF_HUB_CACHE) / f"models--{repository.replace('/', '--')}"
    if re.fullmatch("[0-9a-f]{40}", revision):  # a commit
        return Folder(root / "snapshots" / revision)
    with suppress(OSError):
        return Folder(root / "snapshots" / (root / "refs" / revision).read_text().strip())
    return None


def _can_run(folder: Folder, weights: bool) -> bool:
    if folder.has(ADAPTER_CONFIG):  # its base model is fetched by itself
        return folder.has(ADAPTER_WEIGHTS)
    if not vocabulary_files(folder.has):
        return False
    if not weights:
        return True
    sharded = folder.has(INDEX) and all(map(folder.has, shard_names(folder)))
    return folder.has("config.json") and (folder.has(WEIGHTS) or sharded)


def _download(repository: str, weights: bool, revision: str, patience: int) -> Folder:
    """Only the files needed. Those that mark a model as ready come last."""
    # One request, with no retries: being offline should be reported at once.
    info = model_info(repository, revision=revision, timeout=patience)
    offered = [file.rfilename for file in info.siblings or []]
    vocabulary = vocabulary_files(offered.__contains__)
    has_weights = WEIGHTS in offered or INDEX in offered
    adapter = (ADAPTER_CONFIG, ADAPTER_WEIGHTS) if ADAPTER_CONFIG in offered else ()
    weights = weights and not adapter  # any beside an adapter may have it merged in already
    if not (vocabulary or adapter):
        raise GptError(f"{repository} has no tokenizer.json, nor any older kind of vocabulary.")
    if (weights and not has_weights) or (adapter and ADAPTER_WEIGHTS not in offered):
        refuse_pickle(_named(repository, revision), offered)
        raise GptError(f"{repository} has no {ADAPTER_WEIGHTS if adapter else WEIGHTS}.")

    for name in (*_SETTINGS, *_SENTENCE_FILES, *vocabulary, *adapter):
        if name in offered:
            folder = Folder(Path(hf_hub_download(repository, name, revision=revision)).parent)
    for name in {*_SETTINGS, *_SENTENCE_FILES}.difference(offered):
        _absence(folder, name).parent.mkdir(parents=True, exist_ok=True)
        _absence(folder, name).touch()
    if weights:
        _, config = read_config(folder.json("config.json"))  # refuse before the long download
        require_memory(2 * count_parameters(config), repository, "Choose a smaller model.")
        hf_hub_download(repository, WEIGHTS if WEIGHTS in offered else INDEX, revision=revision)
        for name in [] if WEIGHTS in offered else shard_names(folder):
            hf_hub_download(repository, name, revision=revision)
    return folder


def _named(repository: str, revision: str) -> str:
    return repository if revision == "main" else f"{repository}@{revision}"


@contextmanager
def _explaining(repository: str, revision: str = "main") -> Iterator[None]:
    """Tell a gated model, a wrong name and a missing network apart."""
    whole = _named(repository, revision)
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
        elif isinstance(cause, errors.RevisionNotFoundError):
            problem = (
                f"{repository} has no revision {revision!r}. After @ comes a branch, a tag or a "
                "commit, as the model's page lists them."
            )
        elif isinstance(cause, errors.RepositoryNotFoundError | errors.HFValidationError):
            problem = (
                f"There is no model {repository!r}, here or on Hugging Face. "
                "Check the spelling; for a private model, run `hf auth login`."
            )
        elif isinstance(cause, errors.HfHubHTTPError):
            status = cause.response.status_code
            problem = (
                f"Hugging Face would not serve {whole} (HTTP {status}). Check "
                "the name, or try later."
            )
        elif isinstance(cause, OSError) and not isinstance(cause, ConnectionError):
            problem = f"Downloading {whole} failed: {cause}"
        else:
            problem = (
                f"{whole} is not in the cache, and Hugging Face cannot be reached: "
                f"are you offline? ({cause or error})"
            )
        raise GptError(problem) from None
