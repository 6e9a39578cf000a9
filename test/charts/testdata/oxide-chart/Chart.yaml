# A stand-in for version 0.7.1 of Oxide's chart: the same values, names, selector and Secret keys.
apiVersion: v2
name: oxide-cloud-controller-manager
version: 0.7.1
appVersion: 0.7.1
