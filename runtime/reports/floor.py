"""What stands at each node of a card's NoC."""

from ttc.hardware.cards import Card

KINDS = {
    "worker": "worker core",
    "tensix": "disabled or reserved Tensix",
    "dram": "DRAM",
    "ethernet": "Ethernet",
    "pcie": "PCIe",
    "arc": "ARC",
    "router": "router only",
}


def nodes(card: Card) -> list[list[str]]:
    """One of KINDS for each physical y and x."""
    plan = card.floor_plan
    kinds = {(x, y): "tensix" for x in plan.tensix_x for y in plan.tensix_y}
    kinds |= {(x, y): "worker" for x in plan.worker_x for y in plan.worker_y}
    others = {"dram": plan.dram, "ethernet": plan.ethernet, "pcie": plan.pcie, "arc": [plan.arc]}
    kinds |= {node: kind for kind, places in others.items() for node in places}
    width, height = plan.size
    return [[kinds.get((x, y), "router") for x in range(width)] for y in range(height)]
