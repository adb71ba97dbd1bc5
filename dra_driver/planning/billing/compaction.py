"""Making a month fit its ConfigMap. Detail is given up, and never an amount or a gap."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from dra_driver.model.api.billing.month import NOT_REPORTED, BillingMonth, Days, Gap, packed
from dra_driver.model.api.billing.report import Account, BilledTime
from dra_driver.model.api.history import DAY

MOST_BYTES = 1_000_000  # a ConfigMap takes 1 MiB
_MOST_ACCOUNT_DAYS = 60_000  # for the controller's memory, however well they compress
_MOST_GAPS = 2000
_MOST_CURSORS = 8000
_MOST_LABELS = 32
_MOST_COMBINATIONS = 500


def compacted(billed: BillingMonth, most_bytes: int = MOST_BYTES) -> tuple[BillingMonth, bytes]:
    """With its packed form."""
    billed = _with_fewer_cursors(billed)
    billed = replace(billed, gaps=_fewer_gaps(billed.gaps))
    for accounts in _ever_fewer(billed.accounts):
        if sum(map(len, accounts.values())) <= _MOST_ACCOUNT_DAYS:
            billed = replace(billed, accounts=accounts)
            data = packed(billed)
            if len(data) <= most_bytes:
                break
    return billed, data


def _ever_fewer(accounts: dict[Account, Days]) -> Iterator[dict[Account, Days]]:
    """Only the namespaces that have most accounts lose any, so that none can crowd out another."""
    yield accounts
    by_namespace = defaultdict(list)
    for account in _largest_first(accounts):
        by_namespace[account.namespace].append(account)
    into = {}
    for most in _falling(max(map(len, by_namespace.values()), default=0)):
        crowded = (own for own in by_namespace.values() if len(own) > most)
        merged = most // 4
        into = {old: new for own in crowded for old, new in _without_workloads(own[most - merged :], merged).items()}
        yield _merged(accounts, into)
    accounts = _merged(accounts, into)
    ranked = _largest_first(accounts)
    for kept in _falling(len(ranked)):
        yield _merged(accounts, {each: Account("", pool=each.pool, has_all_labels=False) for each in ranked[kept:]})
    yield _merged(accounts, dict.fromkeys(ranked, Account("", has_all_labels=False)))


def _falling(count: int) -> Iterator[int]:
    while count:
        count = count * 3 // 4
        yield count


def _largest_first(accounts: Mapping[Account, Days]) -> list[Account]:
    return sorted(accounts, key=lambda each: (-sum(it.booked for it in accounts[each].values()), each))


def _without_workloads(accounts: Sequence[Account], most: int) -> dict[Account, Account]:
    kept = _labels_to_keep([dict(each.labels) for each in accounts], most)
    merged = {}
    for each in accounts:
        labels = tuple(it for it in each.labels if it[0] in kept)
        has_all = each.has_all_labels and labels == each.labels
        merged[each] = Account(each.namespace, pool=each.pool, labels=labels, has_all_labels=has_all)
    return merged


def _labels_to_keep(labels: Sequence[Mapping[str, str]], most: int) -> set[str]:
    """Their values have at most that many combinations. A team's label has few values, and a run's has many."""
    uses = Counter(key for each in labels for key in each)
    values = Counter(key for key, _ in {label for each in labels for label in each.items()})
    kept = set()
    combinations = [0] * len(labels)
    for key in sorted(uses, key=lambda it: (values[it] / uses[it], it))[:_MOST_LABELS]:
        numbers: dict[tuple[int, str | None], int] = {}
        with_it = [
            numbers.setdefault((old, it.get(key)), len(numbers)) for old, it in zip(combinations, labels, strict=True)
        ]
        if len(numbers) <= max(1, min(most, _MOST_COMBINATIONS)):
            kept.add(key)
            combinations = with_it
    return kept


def _merged(accounts: Mapping[Account, Days], into: Mapping[Account, Account]) -> dict[Account, Days]:
    merged = defaultdict[Account, Days](dict)
    for account, days in accounts.items():
        own = merged[into.get(account, account)]
        for day, totals in days.items():
            own[day] = BilledTime(*(round(it, 8) for it in own[day].plus(totals))) if day in own else totals
    return dict(merged)


def _with_fewer_cursors(billed: BillingMonth) -> BillingMonth:
    """Those of the nodes that went first."""
    gone = sorted((cursor.gone_at, node) for node, cursor in billed.cursors.items() if cursor.gone_at)
    dropped = {node: billed.cursors[node] for _, node in gone[: max(0, len(billed.cursors) - _MOST_CURSORS)]}
    gaps = (Gap(it.until, it.gone_at, NOT_REPORTED, node) for node, it in dropped.items() if it.has_claims)
    cursors = {node: cursor for node, cursor in billed.cursors.items() if node not in dropped}
    return replace(billed, cursors=cursors, gaps=(*billed.gaps, *gaps))


def _fewer_gaps(gaps: tuple[Gap, ...]) -> tuple[Gap, ...]:
    """The shortest of a day become one that covers them all."""
    if len(gaps) <= _MOST_GAPS:
        return gaps
    longest_first = sorted(gaps, key=lambda gap: gap.start - gap.end)
    alike = defaultdict(list)
    for gap in longest_first[_MOST_GAPS // 2 :]:
        alike[gap.start // DAY, gap.cause].append(gap)
    return (*longest_first[: _MOST_GAPS // 2], *map(_covering, alike.values()))


def _covering(gaps: Iterable[Gap]) -> Gap:
    starts, ends, causes, _ = zip(*gaps, strict=True)
    return Gap(min(starts), max(ends), causes[0])
