"""The report's building blocks."""

from trainer.report.markup import table, tag


def test_the_heading_of_prose_stands_over_its_start():
    element = table(["line", "loss", "review"], [["2", "0.5", tag("div.prose", "Lovely")]], 1)
    assert [heading.get("class") for heading in element.iter("th")] == ["text", None, "text"]
