"""Times as Kubernetes writes them."""

from datetime import datetime


def timestamp(moment: datetime) -> str:
    """`moment` is in UTC."""
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")
