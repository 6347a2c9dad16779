"""The rule language as docs/rules.md defines it, written plainly and slowly.

It takes rules as YAML's own values and events as JSON's, and shares no code with the product.
"""

from itertools import combinations_with_replacement, pairwise

COMPARISONS = {
    "prefix": (str, lambda value, operand: value[: len(operand)] == operand),
    "suffix": (str, lambda value, operand: value[::-1][: len(operand)] == operand[::-1]),
    "contains": (str, lambda value, operand: operand in value),
    "glob": (str, lambda value, operand: fits(value, operand)),
    "at_least": (int, lambda value, operand: value >= operand),
    "at_most": (int, lambda value, operand: value <= operand),
    "above": (int, lambda value, operand: value > operand),
    "below": (int, lambda value, operand: value < operand),
    "any_bits": (int, lambda value, operand: value & operand != 0),
    "all_bits": (int, lambda value, operand: value & operand == operand),
    "no_bits": (int, lambda value, operand: value & operand == 0),
}


def listed(value):
    return value if isinstance(value, list) else [value]


def fits(text, pattern):
    if not pattern:
        return not text
    if pattern[0] == "*":
        return any(fits(text[skipped:], pattern[1:]) for skipped in range(len(text) + 1))
    return bool(text) and pattern[0] in ("?", text[0]) and fits(text[1:], pattern[1:])


def look_up(event, field):
    """All that the field's path leads to."""
    found = [event]
    for key in field.split("."):
        found = [item.get(key) for value in found for item in listed(value) if type(item) is dict]
    return [value for value in found if value is not None]


def holds(condition, event):
    return all(entry_holds(key, test, event) for key, test in condition.items())


def entry_holds(key, test, event):
    if key in ("all", "any", "not"):
        results = [holds(part, event) for part in listed(test)]
        return {"all": all(results), "any": any(results), "not": not any(results)}[key]
    found = look_up(event, key)
    values = [item for value in found for item in listed(value)]
    test = dict(test) if isinstance(test, dict) else {"equals": test}
    results = []
    if "exists" in test:
        results.append(bool(found) == test.pop("exists"))
    if "mask" in test:
        mask, wanted = test.pop("mask"), listed(test.pop("equals"))
        results.append(any(type(value) is int and value & mask in wanted for value in values))
    if "equals" in test:
        results.append(any(wanted in values for wanted in listed(test.pop("equals"))))
    for name, operands in test.items():
        applies_to, compare = COMPARISONS[name]
        pairs = [(v, o) for v in values if type(v) is applies_to for o in listed(operands)]
        results.append(any(compare(*pair) for pair in pairs))
    return all(results)


def meets(rule, step, event):
    return (
        event["kind"] in listed(step["events"])
        and holds(step.get("match", {}), event)
        and not any(holds(exception["when"], event) for exception in rule.get("exceptions", []))
    )


def group_of(rule, event):
    container = event["container"] or {}
    owner = {
        "node": "node",
        "process": event["process"]["pid"],
        "container": container.get("id"),
        "pod": container.get("pod_uid") or container.get("id"),
    }[rule["per"]]
    same = look_up(event, rule["same"]) if "same" in rule else ["all alike"]
    return (owner, str(same)) if owner is not None and same else None


def is_enough(rule, step, events):
    hits = [event for event in events if meets(rule, step, event)]
    if "distinct" in step:
        values = {str(found) for event in hits if (found := look_up(event, step["distinct"]))}
        return len(values) >= step["count"]
    return sum(event["count"] for event in hits) >= step.get("count", 1)


def is_complete(rule, events):
    """Tries every way of cutting the events into one stretch for each step."""
    steps = rule.get("sequence", [rule])
    for cuts in combinations_with_replacement(range(len(events) + 1), len(steps) - 1):
        stretches = [events[start:end] for start, end in pairwise((0, *cuts, len(events)))]
        if all(is_enough(rule, *pair) for pair in zip(steps, stretches, strict=True)):
            return True
    return False


def firings(rule, events, seconds):
    """The positions of the events on which the rule fires. `seconds` has each event's time."""
    if "within" not in rule:
        return [position for position, event in enumerate(events) if meets(rule, rule, event)]
    within, fired, groups = int(rule["within"].removesuffix("s")), [], {}
    for position, event in enumerate(events):
        if group := group_of(rule, event):
            earlier = groups.setdefault(group, [])
            earlier.append(position)
            recent = [events[p] for p in earlier if seconds[position] - seconds[p] <= within]
            if is_complete(rule, recent):
                fired.append(position)
                earlier.clear()
    return fired
