"""The pins of the stored fields. `make docs` runs this, which adds new ones and never alters the others."""

from pathlib import Path

from trainer.config.schema import message_type

PINS = Path(__file__).with_suffix(".txt")


def stored_layout(schema, lines):
    """A line for each field and enumerant under a struct, with all that decides its bytes."""
    name = schema.node.displayName.rpartition(":")[2]
    if any(line.startswith(f"{name}.") for line in lines):
        return lines
    if schema.node.which() == "enum":
        lines += [f"{name}.{word} @{number}" for word, number in schema.enumerants.items()]
        return lines
    for field in schema.fields_list:
        slot = field.proto.slot
        assert not slot.hadExplicitDefault, "A Cap'n Proto default is part of the format. Use $default."
        described, kinds = slot.type, []
        while described.which() == "list":
            described, kinds = described.list.elementType, [*kinds, "list"]
        kinds.append(str(described.which()))
        union = f" union {field.proto.discriminantValue}" * (field.proto.name in schema.union_fields)
        lines.append(f"{name}.{field.proto.name} @{field.proto.ordinal.explicit} {' '.join(kinds)}{union}")
        if kinds[-1] in ("struct", "enum"):
            inner = field.schema
            for _ in kinds[1:]:
                inner = inner.elementType
            stored_layout(inner, lines)
    return lines


def differences():
    """The pins that no longer hold, and the fields that have none."""
    current, pinned = stored_layout(message_type("model.ModelFile").schema, []), PINS.read_text().splitlines()
    return [line for line in pinned if line not in current], [line for line in current if line not in pinned]


if __name__ == "__main__":
    with PINS.open("a") as pins:
        pins.writelines(f"{line}\n" for line in differences()[1])
