#!/bin/sh
echo "the script is about to fail"
exit 3
