import os
from pathlib import Path

import otgnet_jax as otg

# Tests and their subprocesses share compiled code with each other, but not with the user's runs.
os.environ["OTGNET_CACHE_DIR"] = str(Path(__file__).parents[1] / ".pytest_cache" / "compiled")
otg.use_compilation_cache()
