conda_build:
  pkg_format: "2"
provider:
  linux_64: github_actions
  osx_64: None
  win_64: None
