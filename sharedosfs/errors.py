"""Every failure that a caller can act on. Each class owns its errno, tool code and exit status."""

import errno as errnos


class SharedOSError(Exception):
    """Base class. The message names the cause and, where there is one, the way out."""

    errno = errnos.EIO
    code = "failed"
    exit_status = 1


class InvalidInput(SharedOSError):
    errno = errnos.EINVAL
    code = "invalid_arguments"
    exit_status = 2


class Denied(SharedOSError):
    """No grant allows the call. `code` is the decision's reason."""

    errno = errnos.EACCES
    exit_status = 3

    def __init__(self, message: str, code: str = "no_matching_grant") -> None:
        super().__init__(message)
        self.code = code


class Hidden(Denied):
    """Denied at a path that the actor cannot resolve, whether or not anything is there."""

    errno = errnos.ENOENT


class SplitAuthority(Denied):
    """Several grants together cover a move, but no single one. `mv` then copies and deletes."""

    errno = errnos.EXDEV


class NotPermitted(Denied):
    """Refused by a rule of the filesystem, such as a reserved name, and not for want of a grant."""

    errno = errnos.EPERM

    def __init__(self, message: str) -> None:
        super().__init__(message, "not_permitted")


class Conflict(SharedOSError):
    """The file is not at the revision that the caller had in mind, or someone else is saving it."""

    errno = errnos.ESTALE
    code = "version_conflict"
    exit_status = 4


class NotFound(SharedOSError):
    errno = errnos.ENOENT
    code = "not_found"


class Absent(Hidden, NotFound):
    """Missing or hidden, where any note could be hidden by its tags and so the two must look alike."""


class AlreadyExists(SharedOSError):
    errno = errnos.EEXIST
    code = "already_exists"


class NotEmpty(SharedOSError):
    errno = errnos.ENOTEMPTY
    code = "not_empty"


class IsAFolder(SharedOSError):
    errno = errnos.EISDIR
    code = "is_a_folder"


class NotAFolder(SharedOSError):
    errno = errnos.ENOTDIR
    code = "not_a_folder"


class IsALink(SharedOSError):
    errno = errnos.ELOOP
    code = "is_a_link"


class NameTooLong(InvalidInput):
    errno = errnos.ENAMETOOLONG


class Busy(SharedOSError):
    errno = errnos.EBUSY
    code = "busy"


class NoSpace(SharedOSError):
    errno = errnos.ENOSPC
    code = "no_space"


class TooLarge(SharedOSError):
    errno = errnos.EFBIG
    code = "too_large"


class TooManyOpen(SharedOSError):
    errno = errnos.EMFILE
    code = "too_many_open"


class ReadOnly(SharedOSError):
    errno = errnos.EROFS
    code = "read_only"


class Unavailable(SharedOSError):
    """The store, its database or a root cannot be reached now. Trying again later may work."""

    code = "unavailable"


class Damaged(SharedOSError):
    code = "damaged"


class OtherDisk(SharedOSError):
    errno = errnos.EXDEV
    code = "other_disk"


def how_to_install(extra: str) -> str:
    return f"run `pip install '.[{extra}]'` in sharedosfs's clone"
