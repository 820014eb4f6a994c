"""Printing the result of `plan` or `scan` in the format that is asked for."""

from kube_discovery_proxy.output import comment, documents, findings_table
from kube_discovery_proxy.output.answer import Answer
from kube_discovery_proxy.output.markdown import screen_for


def print_in(
    output_format: str, answer: Answer, *, with_changes: bool = False, in_full: bool = True
) -> None:
    if output_format == "html":
        from kube_discovery_proxy.output import page  # its library takes a while to load

        print(page.of(answer), flush=True)
    elif output_format == "markdown" and answer.upgrades is not None:
        print(comment.of(answer), flush=True)
    elif screen := screen_for(output_format):
        findings_table.show(screen, answer, with_changes=with_changes, in_full=in_full)
    else:
        documents.dump(answer.document(), output_format)
