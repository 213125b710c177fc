"""Slurm's partitions: how long a job may run in each, and who may submit one."""

import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from gpuwidget.system.slurm import seconds_of


class User(NamedTuple):
    """What decides which partitions are open to the user."""

    accounts: tuple[str, ...] = ()
    """Their Slurm accounts, the default one first. It is empty if they are unknown."""
    groups: frozenset[str] = frozenset()


class Access(NamedTuple):
    """Whether the user may submit to a partition."""

    refusal: str | None = None
    """Why not, as a clause."""
    account: str | None = None
    """The account that the job must name, because the default one is not allowed."""
    doubtful: bool = False
    """The partition admits only some accounts, and the user's are unknown."""


class Partition(NamedTuple):
    """One line of `scontrol show partition`. The defaults stand for a partition of which nothing is known."""

    name: str = ""
    max_seconds: float = math.inf
    weights: str = ""
    """Its TRESBillingWeights."""
    allowed_accounts: frozenset[str] | None = None
    """None allows all."""
    denied_accounts: frozenset[str] = frozenset()
    allowed_groups: frozenset[str] | None = None
    reserved: bool = False
    """It takes only root's jobs, or only those with a reservation."""
    preempts: bool = False
    default: bool = False
    hidden: bool = False
    """sinfo does not list its GPUs."""

    def access(self, user: User) -> Access:
        """Whether and how this user may submit to it."""
        if self.reserved:
            return Access(f"the partition {self.name} takes no ordinary jobs")
        if self.allowed_groups is not None and self.allowed_groups.isdisjoint(user.groups):
            return Access(f"the partition {self.name} is closed to your groups")
        if not user.accounts:
            return Access(doubtful=self.allowed_accounts is not None)
        # Slurm ignores DenyAccounts where AllowAccounts is set.
        allowed = self.allowed_accounts or frozenset(user.accounts) - self.denied_accounts
        account = next((account for account in user.accounts if account in allowed), None)
        if account is None:
            return Access(f"the partition {self.name} is closed to the account {', '.join(user.accounts)}")
        return Access(account=None if account == user.accounts[0] else account)


def parse_partitions(shown: str) -> dict[str, Partition]:
    """Read `scontrol --oneliner show partition`."""
    found = {}
    for line in shown.splitlines():
        fields = dict(re.findall(r"(\w+)=(\S*)", line))
        if name := fields.get("PartitionName"):
            found[name] = Partition(
                name=name,
                max_seconds=seconds_of(fields.get("MaxTime", "")),
                weights=fields.get("TRESBillingWeights", ""),
                allowed_accounts=_names(fields.get("AllowAccounts", "ALL").lower(), everyone="all"),
                denied_accounts=frozenset(filter(None, fields.get("DenyAccounts", "").lower().split(","))),
                allowed_groups=_names(fields.get("AllowGroups", "ALL"), everyone="ALL"),
                reserved=fields.get("ReqResv") == "YES"
                or (fields.get("RootOnly") == "YES" and os.getuid() != 0),
                preempts=fields.get("PreemptMode", "OFF") != "OFF",
                default=fields.get("Default") == "YES",
                hidden=fields.get("Hidden") == "YES",
            )
    return found


def _names(listed: str, *, everyone: str) -> frozenset[str] | None:
    return None if listed == everyone else frozenset(listed.split(","))


def current_user(partitions: dict[str, Partition], ask: Callable[..., str]) -> User:
    """The user's groups and accounts. The accounting database is asked only if some partition cares.

    `ask` runs one of Slurm's commands, and gives an empty text if that fails.
    """
    import grp  # Windows has neither module, and no Slurm.
    import pwd

    groups, rows = set(), []
    for number in {os.getgid(), *os.getgroups()}:
        with suppress(KeyError):
            groups.add(grp.getgrgid(number).gr_name)
    if any(one.allowed_accounts is not None or one.denied_accounts for one in partitions.values()):
        with suppress(KeyError):
            query = "user", pwd.getpwuid(os.getuid()).pw_name, "withassoc", "format=DefaultAccount,Account"
            rows = ask("sacctmgr", "--noheader", "--parsable2", "show", *query).lower().split()
    accounts = dict.fromkeys(account for row in rows for account in row.split("|") if account)
    return User(tuple(accounts), frozenset(groups))
