from support.channels import *  # noqa: F403
