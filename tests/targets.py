"""Makes a real device, such as a CPU driver's, run the plans of a GPU's profile."""

from cl_delegate.cl.planning import PlanningEnvironment, runnable_on
from cl_delegate.cl.profiles import PROFILES
from cl_delegate.compiler import pipeline
from cl_delegate.runtime.plans.stored_plans import StoredPlans


def plan_for(name, host, monkeypatch):
    """Redirects every compilation, and returns the environment that it is then made for."""
    planning = PlanningEnvironment(runnable_on(PROFILES[name], host.device))
    planning.context.supports_image_format = host.context.supports_image_format
    run_passes = pipeline.run_passes

    def run_passes_for_profile(passes, state, observer):
        if not isinstance(state.environment, PlanningEnvironment):
            state.environment = planning
        run_passes(passes, state, observer)

    monkeypatch.setattr(pipeline, "run_passes", run_passes_for_profile)
    # A stored plan's key names the real device.
    monkeypatch.setattr(StoredPlans, "read", lambda *arguments: None)
    return planning
