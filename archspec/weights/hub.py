"""Files on the Hugging Face Hub."""

import re
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from archspec.diagnostics.errors import WeightsError

HUB = "hf://"
_ADDRESS = re.compile(
    r"([\w.-]+/[\w.-]+)(?:@(refs/(?:pr|convert|heads|tags)/[^/]+|[^/]+))?(?:/(.+))?"
)


class HubPath:
    """A repository at a revision, and perhaps a file in it: `hf://owner/repo@revision/file`.

    The `file` may be a folder too, which only the Hub can tell.
    """

    def __init__(self, repository: str, revision: str | None = None, file: str | None = None):
        self.repository = repository
        self.revision = revision
        self.file = file

    @staticmethod
    def parse(address: str) -> "HubPath":
        found = _ADDRESS.fullmatch(address.removeprefix(HUB).rstrip("/"))
        if not found or ".." in address.split("/"):
            raise WeightsError(
                f"`{address}` must read `{HUB}owner/repo`, perhaps with `@revision` and `/file` "
                "after it"
            )
        repository, revision, file = found.groups()
        return HubPath(repository, revision and unquote(revision), file)

    def __str__(self) -> str:
        return f"{HUB}{self.repository}" + (f"@{self.revision}" if self.revision else "")

    @property
    def address(self) -> str:
        """The whole address, with its file or folder."""
        return f"{self}/{self.file}" if self.file else str(self)

    def fetch(self, name: str) -> Path | None:
        """Download a file, named from the repository's root, and give its place in the cache.

        It is None for a file that is absent. Offline, only the cache is asked.
        """
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

        try:
            path = Path(
                hf_hub_download(
                    self.repository, name, revision=self.revision, local_files_only=self.is_offline
                )
            )
        except Exception as error:  # The client raises its HTTP library's errors too.
            has_failed = isinstance(error, LocalEntryNotFoundError) and not self.is_offline
            if isinstance(error, EntryNotFoundError) and not has_failed:
                return None
            raise WeightsError(self._refusal(error)) from None
        return path if path.is_file() else None  # The cache answers for a folder too.

    def fetch_inside(self, name: str) -> Path | None:
        """Like `fetch`, for a name in the folder that this address stands for."""
        return self.fetch(self._folder + name)

    def listing(self) -> list[str]:
        """The names of the files below this address's folder, if the Hub gives them."""
        from huggingface_hub import HfApi

        if self.is_offline:
            return []
        try:
            names = HfApi().list_repo_files(self.repository, revision=self.revision)
        except Exception:  # A mirror may serve files and no listing.
            return []
        return [name.removeprefix(self._folder) for name in names if name.startswith(self._folder)]

    def lacks(self, what: str) -> WeightsError:
        """The error for something that `fetch` didn't find."""
        if self.is_offline:
            return WeightsError(
                f"the Hub can't be reached, and the cache has no {what} of `{self}`"
            )
        return WeightsError(f"`{self}` has no {what}")

    @property
    def _folder(self) -> str:
        return f"{self.file}/" if self.file else ""

    @cached_property
    def is_offline(self) -> bool:
        """Whether the Hub is out of reach.

        It is asked once, because the client retries at length over each file not in its cache.
        """
        from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url
        from huggingface_hub.errors import HfHubHTTPError

        if constants.HF_HUB_OFFLINE:
            return True
        try:
            get_hf_file_metadata(hf_hub_url(self.repository, "config.json", revision=self.revision))
        except Exception as error:
            return not isinstance(error, HfHubHTTPError | ValueError)
        return False

    def _refusal(self, error: BaseException) -> str:
        """Why the Hub didn't give a file, and what to do about it."""
        from huggingface_hub import errors

        name = f"`{HUB}{self.repository}`"
        if isinstance(error, errors.GatedRepoError):
            return (
                f"{name} is gated: accept its terms on its page, then log in with `hf auth login` "
                "or set HF_TOKEN"
            )
        if isinstance(error, errors.RevisionNotFoundError):
            return f"{name} has no revision `{self.revision or 'main'}`"
        if isinstance(error, errors.RepositoryNotFoundError):
            return f"{name} doesn't exist, or is private: check its name, or set HF_TOKEN"
        if isinstance(error, errors.LocalEntryNotFoundError):
            error = error.__cause__ or error
        reason = str(error).strip().partition("\n")[0]
        return f"{name} can't be downloaded: {reason}"
