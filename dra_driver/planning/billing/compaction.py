"""Making a month fit its ConfigMap. Detail is given up, and never an amount or a gap."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from dra_driver.model.api.billing.month import NOT_REPORTED, BillingMonth, Days, Gap, packed
from dra_driver.model.api.billing.report import Account, Totals
from dra_driver.model.api.history import DAY

MOST_BYTES = 1_000_000  # a ConfigMap takes 1 MiB
_MOST_ACCOUNT_DAYS = 60_000  # for the controller's memory, however well they compress
_MOST_GAPS = 2000
_MOST_CURSORS = 8000
_MOST_LABEL_VALUES = 20


def compacted(billed: BillingMonth, most_bytes: int = MOST_BYTES) -> tuple[BillingMonth, bytes]:
    """With its packed form."""
    billed = _with_fewer_cursors(billed)
    billed = replace(billed, gaps=_fewer_gaps(billed.gaps))
    data = b""
    for accounts in _ever_fewer(billed.accounts):
        if sum(map(len, accounts.values())) <= _MOST_ACCOUNT_DAYS:
            billed = replace(billed, accounts=accounts)
            data = packed(billed)
            if len(data) <= most_bytes:
                break
    return billed, data or packed(billed)


def _ever_fewer(accounts: dict[Account, Days]) -> Iterator[dict[Account, Days]]:
    """The smallest workloads lose their names, then all their labels, then their namespaces, and last their pools."""
    yield accounts
    ranked = _ranked(accounts)
    for kept in _falling(len(ranked)):
        yield _merged(accounts, _without_workloads(ranked[kept:]))
    accounts = _merged(accounts, _without_workloads(ranked))
    ranked = _ranked(accounts)
    for kept in _falling(len(ranked)):
        yield _merged(accounts, {each: each._replace(labels=(), has_all_labels=False) for each in ranked[kept:]})
    accounts = _merged(accounts, {each: each._replace(labels=(), has_all_labels=False) for each in ranked})
    ranked = _ranked(accounts)
    for kept in _falling(len(ranked)):
        yield _merged(accounts, {each: each._replace(namespace="") for each in ranked[kept:]})
    yield _merged(accounts, dict.fromkeys(ranked, Account("", has_all_labels=False)))


def _falling(count: int) -> Iterator[int]:
    while count:
        count = count * 3 // 4 if count > 16 else 0
        yield count


def _ranked(accounts: Mapping[Account, Days]) -> list[Account]:
    """The namespaces take turns, each with its largest first, so that none can crowd out another."""
    turns = Counter[str]()
    ranked = []
    for account in sorted(accounts, key=lambda each: (-sum(it.booked for it in accounts[each].values()), each)):
        turns[account.namespace] += 1
        ranked.append((turns[account.namespace], account))
    return [account for _, account in sorted(ranked, key=lambda each: each[0])]


def _without_workloads(accounts: list[Account]) -> dict[Account, Account]:
    """A label stays if it has few values in its namespace, as that of a team does and that of a run does not."""
    values = defaultdict(set)
    for account in accounts:
        for key, value in account.labels:
            values[account.namespace, key].add(value)
    merged = {}
    for each in accounts:
        labels = tuple(it for it in each.labels if len(values[each.namespace, it[0]]) <= _MOST_LABEL_VALUES)
        has_all = each.has_all_labels and labels == each.labels
        merged[each] = Account(each.namespace, pool=each.pool, labels=labels, has_all_labels=has_all)
    return merged


def _merged(accounts: Mapping[Account, Days], into: Mapping[Account, Account]) -> dict[Account, Days]:
    merged = defaultdict[Account, Days](dict)
    for account, days in accounts.items():
        own = merged[into.get(account, account)]
        for day, totals in days.items():
            own[day] = Totals(*(round(it, 8) for it in own[day].plus(totals))) if day in own else totals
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
