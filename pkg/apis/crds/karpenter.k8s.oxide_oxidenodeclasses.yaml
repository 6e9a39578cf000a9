---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  name: oxidenodeclasses.karpenter.k8s.oxide
spec:
  group: karpenter.k8s.oxide
  names:
    categories:
    - karpenter
    kind: OxideNodeClass
    listKind: OxideNodeClassList
    plural: oxidenodeclasses
    shortNames:
    - onc
    - oncs
    singular: oxidenodeclass
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.image.name
      name: Image
      type: string
    - jsonPath: .spec.bootstrap.family
      name: Family
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: OxideNodeClass says how Karpenter builds nodes on an Oxide rack.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: OxideNodeClassSpec is what the user asks for. An empty field
              means its default.
            properties:
              autoRestartPolicy:
                default: BestEffort
                description: |-
                  Whether the rack restarts an instance that has failed, unless it has a Local disk. The provider does so either
                  way, after 20 seconds.
                enum:
                - BestEffort
                - Never
                type: string
              bootDisk:
                description: The disk that is made from the image.
                properties:
                  size:
                    description: The size in whole `Gi`, at least the image's and
                      at most 1023Gi.
                    maxLength: 16
                    type: string
                    x-kubernetes-validations:
                    - message: must be a whole number of Gi from 1Gi to 1023Gi
                      rule: self.matches('^[1-9][0-9]{0,3}Gi$') && !quantity(self).isGreaterThan(quantity('1023Gi'))
                required:
                - size
                type: object
              bootstrap:
                description: How a node joins the cluster.
                properties:
                  caBundle:
                    description: The cluster's CA certificates as PEM. When it is
                      unset, they are discovered.
                    maxLength: 16384
                    type: string
                    x-kubernetes-validations:
                    - message: must be PEM certificates, not base64, with no private
                        key
                      rule: self.contains('-----BEGIN CERTIFICATE-----') && !self.contains('PRIVATE
                        KEY')
                  endpoint:
                    description: The URL that nodes join through. When it is unset,
                      it is discovered.
                    maxLength: 512
                    type: string
                    x-kubernetes-validations:
                    - message: must be a URL such as https://10.0.0.1:6443
                      rule: self.startsWith('https://') && isURL(self) && url(self).getHostname()
                        != ''
                  family:
                    description: The Kubernetes distribution in the image.
                    enum:
                    - Kubeadm
                    - RKE2
                    - K3s
                    - Talos
                    - Custom
                    type: string
                  talosConfigSecretRef:
                    description: 'For `Talos`: the worker machine config.'
                    properties:
                      key:
                        description: The key within the Secret.
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                        type: string
                      name:
                        description: The name of a Secret in the provider's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                        type: string
                    required:
                    - key
                    - name
                    type: object
                  template:
                    description: 'For `Custom`: a Go template of the user data.'
                    maxLength: 32768
                    minLength: 1
                    type: string
                  tokenSecretRef:
                    description: A join token that all nodes share, in place of a
                      short-lived one for each.
                    properties:
                      key:
                        description: The key within the Secret.
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                        type: string
                      name:
                        description: The name of a Secret in the provider's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                        type: string
                    required:
                    - key
                    - name
                    type: object
                required:
                - family
                type: object
                x-kubernetes-validations:
                - message: set talosConfigSecretRef when, and only when, family is
                    Talos
                  rule: has(self.talosConfigSecretRef) == (self.family == 'Talos')
                - message: set template when, and only when, family is Custom
                  rule: has(self.template) == (self.family == 'Custom')
              cpuPlatform:
                description: Holds every node to one CPU platform. When it is unset,
                  pods and NodePools may require one by label.
                enum:
                - amd_milan
                - amd_turin
                - amd_turin_v2
                type: string
              dataDisks:
                description: More disks, made and deleted with each node.
                items:
                  description: DataDisk is a disk beside the boot disk.
                  properties:
                    filesystem:
                      default: ext4
                      description: The file system to make, if the disk is mounted
                        and has none.
                      enum:
                      - ext4
                      - xfs
                      type: string
                    image:
                      description: The name or ID of an image to fill the disk from.
                        The project's is preferred to the silo's.
                      maxLength: 63
                      pattern: ^[a-z0-9]([a-z0-9-]*[a-z0-9])?$
                      type: string
                    kubeletStorage:
                      description: |-
                        Keeps the kubelet's and the container runtime's data on this disk, which then gives the node's
                        ephemeral storage.
                      type: boolean
                    mountPath:
                      description: Where to mount the disk. With neither this nor
                        kubeletStorage, the disk is left as it is.
                      maxLength: 128
                      pattern: ^(/[A-Za-z0-9_][A-Za-z0-9_.-]*)+$
                      type: string
                    name:
                      description: Tells the disk from the NodeClass's others.
                      maxLength: 32
                      pattern: ^[a-z]([a-z0-9-]*[a-z0-9])?$
                      type: string
                    scratch:
                      description: |-
                        Declares that nothing on the disk is worth keeping, as with a cache. A dead node whose data disks are all
                        scratch is replaced within minutes, and any other is waited for. A kubeletStorage disk is always scratch.
                        Changing this replaces no node.
                      type: boolean
                    size:
                      description: The size in whole `Gi` or `Ti`.
                      maxLength: 16
                      type: string
                      x-kubernetes-validations:
                      - message: must be a whole number of Gi or Ti
                        rule: self.matches('^[1-9][0-9]{0,4}[GT]i$')
                    snapshot:
                      description: The name or ID of a snapshot to fill the disk from.
                      maxLength: 63
                      pattern: ^[a-z0-9]([a-z0-9-]*[a-z0-9])?$
                      type: string
                    type:
                      default: Distributed
                      description: '`Distributed` disks are replicated over the rack.
                        `Local` ones are faster, and are on the node''s sled.'
                      enum:
                      - Distributed
                      - Local
                      type: string
                  required:
                  - name
                  - size
                  type: object
                  x-kubernetes-validations:
                  - message: set image or snapshot, not both
                    rule: '!(has(self.image) && has(self.snapshot))'
                  - message: a Local disk is always blank
                    rule: self.type != 'Local' || !(has(self.image) || has(self.snapshot))
                  - message: a Distributed disk holds 1023Gi at most
                    rule: self.type == 'Local' || !self.size.matches('^[0-9]+[GT]i$')
                      || !quantity(self.size).isGreaterThan(quantity('1023Gi'))
                maxItems: 11
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: only one data disk may set kubeletStorage
                  rule: self.filter(d, has(d.kubeletStorage) && d.kubeletStorage).size()
                    <= 1
                - message: each mountPath must be different
                  rule: self.all(d, !has(d.mountPath) || self.exists_one(e, has(e.mountPath)
                    && e.mountPath == d.mountPath))
              imageSelectorTerms:
                description: Selects the boot image. Of all the images that match
                  any term, the newest is used.
                items:
                  description: ImageSelectorTerm matches the images that fit all of
                    its fields.
                  properties:
                    id:
                      description: The image's ID.
                      maxLength: 36
                      pattern: ^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$
                      type: string
                    name:
                      description: The image's name, in which `*` and `?` are wildcards.
                      maxLength: 63
                      pattern: ^[a-z0-9*?-]+$
                      type: string
                    os:
                      description: The image's operating system, exactly as the rack
                        has it.
                      maxLength: 255
                      minLength: 1
                      type: string
                    scope:
                      description: Where to look. When it is unset, both places are
                        searched.
                      enum:
                      - project
                      - silo
                      type: string
                    version:
                      description: The image's version, exactly as the rack has it.
                      maxLength: 255
                      minLength: 1
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: set id, name or os
                    rule: has(self.id) || has(self.name) || has(self.os)
                  - message: id cannot be combined with other fields
                    rule: '!has(self.id) || !(has(self.name) || has(self.os) || has(self.version)
                      || has(self.scope))'
                maxItems: 30
                minItems: 1
                type: array
              kubelet:
                description: Settings for the kubelet. They also feed the allocatable
                  resources that Karpenter plans with.
                properties:
                  clusterDNS:
                    description: The addresses of the cluster's DNS service. When
                      it is unset, the distribution's.
                    items:
                      maxLength: 45
                      type: string
                    maxItems: 3
                    type: array
                    x-kubernetes-validations:
                    - message: must be IP addresses
                      rule: self.all(a, isIP(a))
                  cpuCFSQuota:
                    description: Whether CPU limits are enforced.
                    type: boolean
                  evictionHard:
                    additionalProperties:
                      description: Threshold is a quantity such as 100Mi, or a percentage
                        such as 10%.
                      maxLength: 20
                      pattern: ^((100|[0-9]{1,2}(\.[0-9]+)?)%|[1-9][0-9]*(\.[0-9]+)?([KMGT]i|[kMGT])?)$
                      type: string
                    description: |-
                      Thresholds, as quantities or percentages, at which pods are evicted at once. A signal that is left out
                      keeps the kubelet's default.
                    maxProperties: 6
                    type: object
                    x-kubernetes-validations:
                    - message: the keys must be memory.available, nodefs.available,
                        nodefs.inodesFree, imagefs.available, imagefs.inodesFree or
                        pid.available
                      rule: self.all(k, k in ['memory.available', 'nodefs.available',
                        'nodefs.inodesFree', 'imagefs.available', 'imagefs.inodesFree',
                        'pid.available'])
                  evictionMaxPodGracePeriod:
                    description: The most seconds that a pod gets to stop in a soft
                      eviction.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  evictionSoft:
                    additionalProperties:
                      description: Threshold is a quantity such as 100Mi, or a percentage
                        such as 10%.
                      maxLength: 20
                      pattern: ^((100|[0-9]{1,2}(\.[0-9]+)?)%|[1-9][0-9]*(\.[0-9]+)?([KMGT]i|[kMGT])?)$
                      type: string
                    description: Thresholds at which pods are evicted after a grace
                      period.
                    maxProperties: 6
                    type: object
                    x-kubernetes-validations:
                    - message: the keys must be memory.available, nodefs.available,
                        nodefs.inodesFree, imagefs.available, imagefs.inodesFree or
                        pid.available
                      rule: self.all(k, k in ['memory.available', 'nodefs.available',
                        'nodefs.inodesFree', 'imagefs.available', 'imagefs.inodesFree',
                        'pid.available'])
                  evictionSoftGracePeriod:
                    additionalProperties:
                      type: string
                    description: The grace period of each soft threshold, such as
                      `1m30s`.
                    maxProperties: 6
                    type: object
                    x-kubernetes-validations:
                    - message: the values must be durations such as 1m30s
                      rule: self.all(k, duration(self[k]) >= duration('0s'))
                  imageGCHighThresholdPercent:
                    description: The use of the disk at which unused images are removed.
                    format: int32
                    maximum: 100
                    minimum: 1
                    type: integer
                  imageGCLowThresholdPercent:
                    description: The use of the disk at which the removal of images
                      stops.
                    format: int32
                    maximum: 100
                    minimum: 0
                    type: integer
                  kubeReserved:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: What is kept for the kubelet and the runtime. A resource
                      that is left out gets a default for the shape.
                    maxProperties: 4
                    type: object
                    x-kubernetes-validations:
                    - message: the keys must be cpu, memory, ephemeral-storage or
                        pid
                      rule: self.all(k, k in ['cpu', 'memory', 'ephemeral-storage',
                        'pid'])
                    - message: the values cannot be negative
                      rule: 'self.all(k, type(self[k]) == int ? self[k] >= 0 : !self[k].startsWith(''-''))'
                    - message: the values must be quantities such as 500m or 1Gi,
                        with no fraction in an exponent
                      rule: self.all(k, type(self[k]) == int || !self[k].matches('[eE].*[.]'))
                    - message: the values can have 128 characters and an exponent
                        of 999 at most
                      rule: self.all(k, type(self[k]) == int || (size(self[k]) <=
                        128 && !self[k].matches('[eE][+-]?0*[1-9][0-9]{3}')))
                  maxPods:
                    description: The most pods on a node. When it is unset, 110.
                    format: int32
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                  podsPerCore:
                    description: The most pods for each vCPU. The lower of the two
                      limits holds.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  systemReserved:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: What is kept for the operating system.
                    maxProperties: 4
                    type: object
                    x-kubernetes-validations:
                    - message: the keys must be cpu, memory, ephemeral-storage or
                        pid
                      rule: self.all(k, k in ['cpu', 'memory', 'ephemeral-storage',
                        'pid'])
                    - message: the values cannot be negative
                      rule: 'self.all(k, type(self[k]) == int ? self[k] >= 0 : !self[k].startsWith(''-''))'
                    - message: the values must be quantities such as 500m or 1Gi,
                        with no fraction in an exponent
                      rule: self.all(k, type(self[k]) == int || !self[k].matches('[eE].*[.]'))
                    - message: the values can have 128 characters and an exponent
                        of 999 at most
                      rule: self.all(k, type(self[k]) == int || (size(self[k]) <=
                        128 && !self[k].matches('[eE][+-]?0*[1-9][0-9]{3}')))
                type: object
                x-kubernetes-validations:
                - message: imageGCHighThresholdPercent (85 if unset) must be above
                    imageGCLowThresholdPercent (80 if unset)
                  rule: '(has(self.imageGCHighThresholdPercent) ? self.imageGCHighThresholdPercent
                    : 85) > (has(self.imageGCLowThresholdPercent) ? self.imageGCLowThresholdPercent
                    : 80)'
                - message: each signal in evictionSoft needs an evictionSoftGracePeriod
                  rule: '!has(self.evictionSoft) || self.evictionSoft.all(k, has(self.evictionSoftGracePeriod)
                    && k in self.evictionSoftGracePeriod)'
                - message: each signal in evictionSoftGracePeriod must be in evictionSoft
                  rule: '!has(self.evictionSoftGracePeriod) || self.evictionSoftGracePeriod.all(k,
                    has(self.evictionSoft) && k in self.evictionSoft)'
              network:
                description: The node's network interface.
                properties:
                  ephemeralIPs:
                    description: External addresses that come and go with the node,
                      one for each family at most.
                    items:
                      description: EphemeralIP asks for an external address.
                      properties:
                        family:
                          default: IPv4
                          description: The address's family.
                          enum:
                          - IPv4
                          - IPv6
                          type: string
                        pool:
                          description: The name or ID of the IP pool. When it is unset,
                            the silo's default pool for the family.
                          maxLength: 63
                          pattern: ^[a-z0-9]([a-z0-9-]*[a-z0-9])?$
                          type: string
                      type: object
                    maxItems: 2
                    type: array
                    x-kubernetes-list-map-keys:
                    - family
                    x-kubernetes-list-type: map
                  ipFamilies:
                    description: The interface's IP families. When it is unset, IPv4
                      alone.
                    items:
                      description: |-
                        IPFamily represents the IP Family (IPv4 or IPv6). This type is used
                        to express the family of an IP expressed by a type (e.g. service.spec.ipFamilies).
                      enum:
                      - IPv4
                      - IPv6
                      type: string
                    maxItems: 2
                    minItems: 1
                    type: array
                    x-kubernetes-list-type: set
                  jumboFrames:
                    description: Raises the MTU to 8500. The rack's operator must
                      have allowed it.
                    type: boolean
                type: object
              reservedCapacity:
                description: |-
                  Offers the silo's quota as the capacity type `reserved`, which lets Karpenter replace nodes on a full rack
                  by removing the old one first.
                type: boolean
              sledSpread:
                description: How nodes are spread over sleds.
                properties:
                  groups:
                    description: Names or IDs of the project's anti-affinity groups.
                      Each node joins all of them.
                    items:
                      description: nameOrID is the name or the UUID of an object on
                        the rack.
                      maxLength: 63
                      pattern: ^[a-z0-9]([a-z0-9-]*[a-z0-9])?$
                      type: string
                    maxItems: 16
                    minItems: 1
                    type: array
                    x-kubernetes-list-type: set
                  policy:
                    default: Preferred
                    description: |-
                      `Preferred` spreads a NodePool's nodes where it can. `Required` puts each on its own sled, which allows
                      32 at most. `None` uses no group. `Groups` uses your own.
                    enum:
                    - Preferred
                    - Required
                    - None
                    - Groups
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set groups when, and only when, policy is Groups
                  rule: has(self.groups) == (has(self.policy) && self.policy == 'Groups')
              sshKeys:
                description: The SSH keys to install. With none, none is installed.
                items:
                  description: SSHKey is a public key for the image's default user.
                  properties:
                    name:
                      description: The name or ID of a key of the Oxide user whose
                        token the provider has.
                      maxLength: 63
                      pattern: ^[a-z0-9]([a-z0-9-]*[a-z0-9])?$
                      type: string
                    publicKey:
                      description: One line as in `authorized_keys`.
                      maxLength: 4096
                      pattern: ^(ssh|ecdsa|sk)-[a-z0-9@.-]+ [A-Za-z0-9+/=]+( [^\r\n]*)?\s*$
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: set either name or publicKey
                    rule: has(self.name) != has(self.publicKey)
                maxItems: 100
                type: array
              subnetSelectorTerms:
                description: Selects the subnets. They are used in the order of the
                  terms, the next when one is full.
                items:
                  description: SubnetSelectorTerm matches subnets of the project.
                  properties:
                    id:
                      description: The subnet's ID.
                      maxLength: 36
                      pattern: ^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$
                      type: string
                    name:
                      description: The subnet's name, in which `*` and `?` are wildcards.
                        When it is unset, all the VPC's subnets match.
                      maxLength: 63
                      pattern: ^[a-z0-9*?-]+$
                      type: string
                    vpc:
                      description: The name or ID of the VPC.
                      maxLength: 63
                      pattern: ^[a-z0-9]([a-z0-9-]*[a-z0-9])?$
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: set either id, or vpc and optionally name
                    rule: 'has(self.id) ? !has(self.vpc) && !has(self.name) : has(self.vpc)'
                maxItems: 30
                minItems: 1
                type: array
              userData:
                description: Your own cloud-config, script or MIME document. It runs
                  before the join.
                maxLength: 32768
                type: string
              userDataSecretRef:
                description: The same as userData, from a Secret.
                properties:
                  key:
                    description: The key within the Secret.
                    maxLength: 253
                    pattern: ^[-._a-zA-Z0-9]+$
                    type: string
                  name:
                    description: The name of a Secret in the provider's namespace.
                    maxLength: 253
                    pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                    type: string
                required:
                - key
                - name
                type: object
            required:
            - bootDisk
            - bootstrap
            - imageSelectorTerms
            - subnetSelectorTerms
            type: object
            x-kubernetes-validations:
            - message: set userData or userDataSecretRef, not both
              rule: '!(has(self.userData) && has(self.userDataSecretRef))'
            - message: the family of each ephemeral IP must be in network.ipFamilies
              rule: '!has(self.network) || !has(self.network.ephemeralIPs) || self.network.ephemeralIPs.all(e,
                has(self.network.ipFamilies) ? e.family in self.network.ipFamilies
                : e.family == ''IPv4'')'
          status:
            description: OxideNodeClassStatus holds all that a launch needs to know
              of the rack.
            properties:
              antiAffinityGroups:
                description: The groups of the policy `Groups`.
                items:
                  description: ResolvedGroup is an anti-affinity group on the rack.
                  properties:
                    hard:
                      description: Whether the group refuses to share a sled.
                      type: boolean
                    id:
                      type: string
                    name:
                      type: string
                  required:
                  - id
                  - name
                  type: object
                type: array
              conditions:
                description: One condition for each dependency, and Ready.
                items:
                  description: Condition aliases the upstream type and adds additional
                    helper methods
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              dataDisks:
                description: The sources of the data disks that are not blank.
                items:
                  description: ResolvedDataDisk is what a data disk is filled from.
                  properties:
                    imageID:
                      type: string
                    name:
                      description: The disk's name in the spec.
                      type: string
                    snapshotID:
                      type: string
                  required:
                  - name
                  type: object
                type: array
              image:
                description: The image that new nodes boot from.
                properties:
                  fallback:
                    description: Whether it stands in for a newer image whose nodes
                      did not join.
                    type: boolean
                  id:
                    type: string
                  name:
                    type: string
                  os:
                    type: string
                  scope:
                    description: ImageScope is where an image is kept.
                    enum:
                    - project
                    - silo
                    type: string
                  version:
                    type: string
                required:
                - id
                - name
                type: object
              imageRecords:
                description: What nodes have shown about the images used most lately.
                items:
                  description: ImageRecord is what has been learned about an image.
                  properties:
                    differences:
                      description: How else its nodes differ from what the spec leads
                        one to expect.
                      properties:
                        capacity:
                          additionalProperties:
                            anyOf:
                            - type: integer
                            - type: string
                            pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                            x-kubernetes-int-or-string: true
                          description: Huge pages, and the pods and ephemeral storage
                            that nodes have if those are fewer than predicted.
                          type: object
                        generation:
                          description: The generation of the spec that they hold for.
                            An edit may declare them, so they are then learned anew.
                          format: int64
                          type: integer
                        onlineCPUPercent:
                          description: The share of their vCPUs that nodes bring up,
                            if that is not all.
                          format: int32
                          type: integer
                        overlays:
                          description: The resources of NodeOverlays of which nodes
                            have another amount.
                          items:
                            description: OverlayDifference holds for as long as a
                              NodeOverlay promises that very amount.
                            properties:
                              found:
                                anyOf:
                                - type: integer
                                - type: string
                                description: What nodes have.
                                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                                x-kubernetes-int-or-string: true
                              promised:
                                anyOf:
                                - type: integer
                                - type: string
                                description: What the NodeOverlay says.
                                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                                x-kubernetes-int-or-string: true
                              resource:
                                description: ResourceName is the name identifying
                                  various resources in a ResourceList.
                                type: string
                            required:
                            - found
                            - promised
                            - resource
                            type: object
                          type: array
                        reserved:
                          additionalProperties:
                            anyOf:
                            - type: integer
                            - type: string
                            pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                            x-kubernetes-int-or-string: true
                          description: What nodes keep from pods beyond `spec.kubelet`
                            and its defaults, static pods included.
                          type: object
                      required:
                      - generation
                      type: object
                    extraMemoryLoss:
                      anyOf:
                      - type: integer
                      - type: string
                      description: How much less memory its nodes report than a usual
                        image's. It is taken off every shape.
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    failures:
                      description: Its failed joins, since a node joined or the spec
                        changed.
                      properties:
                        backOffUntil:
                          description: Until when no node is launched from the image.
                          format: date-time
                          type: string
                        backOffs:
                          description: How many back-offs from the image there have
                            been in a row.
                          format: int32
                          type: integer
                        generation:
                          description: The generation of the spec that they failed
                            under.
                          format: int64
                          type: integer
                        lastLaunch:
                          description: When the newest of them was created.
                          format: date-time
                          type: string
                        nodeClaims:
                          description: The latest of the NodeClaims, whose Events
                            have their serial consoles.
                          items:
                            type: string
                          type: array
                      required:
                      - generation
                      - lastLaunch
                      - nodeClaims
                      type: object
                    id:
                      type: string
                    joined:
                      description: Whether a node has ever joined from it.
                      type: boolean
                    kubeletVersion:
                      description: The version of its kubelet.
                      type: string
                  required:
                  - id
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - id
                x-kubernetes-list-type: map
              ipPools:
                description: The pools of the ephemeral IPs.
                items:
                  description: ResolvedIPPool is a pool that is linked to the silo.
                  properties:
                    family:
                      description: The family of the pool's addresses.
                      type: string
                    id:
                      type: string
                    name:
                      type: string
                  required:
                  - family
                  - id
                  - name
                  type: object
                type: array
              sshKeys:
                description: The SSH keys that were given by name.
                items:
                  description: ResolvedSSHKey is one of the Oxide user's keys.
                  properties:
                    id:
                      type: string
                    name:
                      type: string
                  required:
                  - id
                  - name
                  type: object
                type: array
              subnets:
                description: The subnets, in the order in which they are used.
                items:
                  description: ResolvedSubnet is a subnet on the rack.
                  properties:
                    id:
                      type: string
                    name:
                      type: string
                    vpc:
                      description: The name of the subnet's VPC.
                      type: string
                  required:
                  - id
                  - name
                  - vpc
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
