"""`topeka plan`: find the most profitable audience size."""

from topeka import clock
from topeka.campaigns.planning import CampaignEconomics, plan_audience
from topeka.cli.output import print_json, print_lines
from topeka.config.project import Project
from topeka.formatting import format_person_count
from topeka.numerals import format_amount


def run_plan_command(project: Project, audience: str, json: bool, **options: float) -> None:
    """Print the most profitable size for `audience`, a control share and the matching rule."""
    economics = CampaignEconomics(**options)
    result = plan_audience(project, audience, economics, clock.get_current_time())
    if json:
        print_json(result)
        return
    break_even_text = (
        f"a {100 * economics.break_even_probability:.4g}% probability of earning "
        f"{format_amount(result['min_salary'])}"
    )
    if not result["size"]:
        print_lines(f"No audience is profitable: no consumer has {break_even_text}.")
        return
    if result["control"]:
        control_advice = (
            f"Use a control group of {result['control']:.0%} to detect the lift with 80% power"
        )
    else:
        control_advice = (
            "Even with a 50% control group, the audience is too small to detect the lift"
        )
    print_lines(
        f"Reach {format_person_count(result['size'])}: all who have at least {break_even_text}.",
        f"Expect {format_amount(result['sales'])} sales and a profit of "
        f"{format_amount(result['profit'])}, less the control group's share.",
        f"{control_advice}, if {100 * economics.baseline:g}% would buy anyway (--baseline).",
        "",
        result["rule"],
    )
