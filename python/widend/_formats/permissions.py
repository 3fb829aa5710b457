"""Giving a new file the permissions of the one that it replaces."""

import contextlib
import errno
import os
import stat

_ACLS = ("system.posix_acl_access", "system.nfs4_acl")
# These vouch for the old contents.
_STALE = ("security.capability", "security.ima", "security.evm")


def _attributes(file: str | int) -> list[str]:
    try:
        return os.listxattr(file) if hasattr(os, "listxattr") else []
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.ENOSYS):
            raise
        return []


def _copy_owner(old: os.stat_result, new: int) -> None:
    now = os.fstat(new)
    if (now.st_uid, now.st_gid) == (old.st_uid, old.st_gid):
        return
    try:
        os.fchown(new, old.st_uid, old.st_gid)
    except OSError as error:
        raise PermissionError(
            errno.EPERM,
            f"the file belongs to {old.st_uid}:{old.st_gid}, and this process cannot give its "
            f"replacement to them ({error.strerror}); remove it first, or choose another name",
        ) from None


def copy(path: str, old: os.stat_result, new: int) -> None:
    """Owner, group, mode and ACL, or it raises; and what it can of other extended attributes."""
    _copy_owner(old, new)
    names = _attributes(path)
    if _ACLS[0] in _attributes(new) and _ACLS[0] not in names:  # The folder's default.
        os.removexattr(new, _ACLS[0])
    for name in names:
        if name not in _STALE:
            with contextlib.suppress(*([] if name in _ACLS else [OSError])):
                os.setxattr(new, name, os.getxattr(path, name))
    # Where modes are fixed, as on FAT, even a change to the same one may be refused.
    if os.fstat(new).st_mode != old.st_mode:
        os.fchmod(new, stat.S_IMODE(old.st_mode))
