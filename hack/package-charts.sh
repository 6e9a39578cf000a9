#!/usr/bin/env bash
# Packages both charts into a folder, for the image with the tag VERSION. Usage: package-charts.sh VERSION FOLDER
set -euo pipefail
cd "$(dirname "$0")/.."

version=$1
# A chart's version must be a semantic version, which a commit's hash is not.
chart_version=${version#v}
[[ $chart_version =~ ^[0-9]+\.[0-9]+\.[0-9]+(-|$) ]] || chart_version=0.0.0-g${version//[_.]/-}
helm package charts/*/ --destination "$2" --version "$chart_version" --app-version "$version"
