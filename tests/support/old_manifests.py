"""An old manifest for each converter, by the apiserver that can judge its conversion."""

import yaml
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding

from tests.support.fleet import b64

PODS = "template: {metadata: {labels: {app: a}}, spec: {containers: [{name: a, image: a}]}}"
SELECTED = f"selector: {{matchLabels: {{app: a}}}}, {PODS}"
BACKEND = "backend: {serviceName: a, servicePort: 80}"
INGRESS = f"""spec: {{{BACKEND}, tls: [{{secretName: a}}], rules: [{{host: a.test, http: {{paths: [
  {{path: /a, {BACKEND}}},
  {{backend: {{serviceName: b, servicePort: http}}, pathType: Prefix, path: /b}},
  {{backend: {{resource: {{apiGroup: ex.test, kind: Bucket, name: c}}}}}}]}}}}]}}"""
WEBHOOKS = """webhooks: [
  {name: a.hook.test, sideEffects: None, clientConfig: {url: "https://127.0.0.1:1"}},
  {name: b.hook.test, sideEffects: NoneOnDryRun, clientConfig: {url: "https://127.0.0.1:1"},
   failurePolicy: Fail, timeoutSeconds: 5, admissionReviewVersions: [v1]}]"""
RULES = "rules: [{apiGroups: [''], resources: [pods], verbs: [get]}]"
BINDING = "roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: a}, subjects: "
NAMES = "group: ex.test, names: {kind: Thing, plural: things}"
SCHEMA = """{openAPIV3Schema: {type: object, properties: {metadata: {type: object}, spec: {type: object,
  properties: {size: {x-kubernetes-int-or-string: true}, tags: {type: object, additionalProperties: {type: string}},
  parts: {type: array, items: {type: object, properties: {a: {type: string}}, oneOf: [{required: [a]}]}}}}}}}"""
TWO = (
    "versions: [{name: v1, served: true, storage: true}, {name: v2, served: true, storage: false}]"
)
COLUMNS = "additionalPrinterColumns: [{name: Size, type: string, JSONPath: .spec.size}]"
SCALED = "maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}"
METRICS = """metrics: [
  {type: Resource, resource: {name: cpu, targetAverageUtilization: 50}},
  {type: Resource, resource: {name: memory, targetAverageValue: 1Gi}},
  {type: Pods, pods: {metricName: a, selector: {matchLabels: {a: b}}, targetAverageValue: 1k}},
  {type: Object, object: {metricName: a, target: {kind: Service, name: a}, targetValue: 2k}},
  {type: Object, object: {metricName: b, target: {kind: Service, name: a}, targetValue: 1, averageValue: 2}},
  {type: External, external: {metricName: a, metricSelector: {matchLabels: {a: b}}, targetValue: 3}},
  {type: External, external: {metricName: b, targetAverageValue: 4}}]"""
FLOW = "spec: {priorityLevelConfiguration: {name: global-default}, matchingPrecedence: 900}"
LIMITED = (
    "spec: {{type: Limited, limited: {{{}ConcurrencyShares: {}, limitResponse: {{type: Reject}}}}}}"
)
CLAIM = "devices: {requests: [{name: a, deviceClassName: a, allocationMode: ExactCount, count: 2}]}"
SLICE = "driver: a.test, nodeName: a, pool: {name: a, generation: 1, resourceSliceCount: 1}"
ATTACHMENT = "spec: {attacher: a, nodeName: a, source: {persistentVolumeName: a}}"
CAPACITY = "storageClassName: a, capacity: 1Gi"
ADMISSION_POLICY = """spec: {validations: [{expression: "true"}], matchConstraints: {resourceRules: [
  {apiGroups: [a], apiVersions: [v1], operations: [CREATE], resources: [a]}]}}"""
ADMISSION_BINDING = "spec: {policyName: a, validationActions: [Warn], paramRef: {name: a%s}}"
REVIEW = "resourceAttributes: {namespace: default, verb: get, resource: pods}"
_REQUEST = x509.CertificateSigningRequestBuilder(x509.Name.from_rfc4514_string("CN=a"))
REQUEST = b64(
    _REQUEST.sign(Ed25519PrivateKey.from_private_bytes(bytes(32)), None).public_bytes(Encoding.PEM)
)

# (the release that stores the old form, the one that reads both) -> API -> the rest of each object
_OLD = {
    ("1.17.5", "1.17.5"): {
        "extensions/v1beta1/Deployment": [
            f"spec: {{{PODS}}}",
            f"spec: {{strategy: {{type: Recreate}}, revisionHistoryLimit: 1, {SELECTED}}}",
            f"spec: {{strategy: {{rollingUpdate: {{maxSurge: 3}}}}, {PODS}}}",
            f"spec: {{strategy: {{}}, selector: null, {PODS}}}",
        ],
        "extensions/v1beta1/DaemonSet": [f"spec: {{templateGeneration: 2, {PODS}}}"],
        "extensions/v1beta1/ReplicaSet": [f"spec: {{{PODS}}}"],
        "extensions/v1beta1/NetworkPolicy": ["spec: {podSelector: {}, ingress: [{}]}"],
        "apps/v1beta1/Deployment": [f"spec: {{{PODS}}}"],
        "apps/v1beta1/StatefulSet": [
            f"spec: {{serviceName: a, {PODS}}}",
            f"spec: {{serviceName: a, updateStrategy: {{type: RollingUpdate}}, {PODS}}}",
        ],
        **{
            f"apps/{v}/ControllerRevision": ["revision: 1, data: {}"]
            for v in ("v1beta1", "v1beta2")
        },
        **{
            f"apps/v1beta2/{kind}": [f"spec: {{{SELECTED}}}"]
            for kind in ("Deployment", "DaemonSet", "ReplicaSet", "StatefulSet")
        },
    },
    ("1.21.2", "1.21.2"): {
        "extensions/v1beta1/Ingress": [INGRESS],
        "networking.k8s.io/v1beta1/Ingress": [INGRESS],
        "networking.k8s.io/v1beta1/IngressClass": ["spec: {controller: a.test/a}"],
        "admissionregistration.k8s.io/v1beta1/MutatingWebhookConfiguration": [WEBHOOKS],
        "admissionregistration.k8s.io/v1beta1/ValidatingWebhookConfiguration": [WEBHOOKS],
        "apiextensions.k8s.io/v1beta1/CustomResourceDefinition": [
            f"metadata: {{name: things.ex.test}}, spec: {{{NAMES}, {rest}}}"
            for rest in (
                "version: v1",
                f"{TWO}, subresources: {{}}, additionalPrinterColumns: [], validation: {{}}",
                f"version: v1, validation: {SCHEMA}, subresources: {{status: {{}}}}, {COLUMNS}",
                f"scope: Cluster, version: v1, {TWO}, validation: {SCHEMA}, {COLUMNS}",
                f"versions: [{{name: v1, served: true, storage: true, schema: {SCHEMA}, {COLUMNS}}},"
                " {name: v2, served: true, storage: false}]",
                f"{TWO}, validation: {SCHEMA}, preserveUnknownFields: false, conversion: "
                "{strategy: Webhook, webhookClientConfig: {url: 'https://127.0.0.1:1'}}",
            )
        ],
        "apiregistration.k8s.io/v1beta1/APIService": [
            "metadata: {name: v1.local.test}, "
            "spec: {group: local.test, version: v1, groupPriorityMinimum: 1, versionPriority: 1}"
        ],
        "authentication.k8s.io/v1beta1/TokenReview": ["metadata: {}, spec: {token: a}"],
        **{
            f"authorization.k8s.io/v1beta1/{kind}Review": [
                f"metadata: {{namespace: {'default' * kind.startswith('Local')!r}}}, spec: {{{spec}}}"
            ]
            for kind, spec in {
                "SubjectAccess": f"user: a, group: ['system:masters'], {REVIEW}",
                "LocalSubjectAccess": f"user: a, group: ['system:masters'], {REVIEW}",
                "SelfSubjectAccess": REVIEW,
                "SelfSubjectRules": "namespace: default",
            }.items()
        },
        "batch/v1beta1/CronJob": [
            "spec: {schedule: '0 * * * *', jobTemplate: {spec: {template: "
            "{spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}}"
        ],
        "certificates.k8s.io/v1beta1/CertificateSigningRequest": [
            f"spec: {{signerName: a.test/a, request: {REQUEST}}}"
        ],
        "coordination.k8s.io/v1beta1/Lease": ["spec: {holderIdentity: a}"],
        "discovery.k8s.io/v1beta1/EndpointSlice": [
            "addressType: IPv4, endpoints: [{addresses: [10.0.0.1], topology: {topology.kubernetes.io/zone: a}}]"
        ],
        "events.k8s.io/v1beta1/Event": [
            "eventTime: '2020-01-01T00:00:00.000000Z', type: Normal, reason: A, action: A, "
            "reportingController: a, reportingInstance: a, regarding: {namespace: default}"
        ],
        "node.k8s.io/v1alpha1/RuntimeClass": [
            "spec: {runtimeHandler: a, scheduling: {nodeSelector: {a: b}}}"
        ],
        "node.k8s.io/v1beta1/RuntimeClass": ["handler: a"],
        "policy/v1beta1/PodDisruptionBudget": [
            f"spec: {{minAvailable: 1, selector: {selector}}}"
            for selector in ("{}", "{matchLabels: {}}", "{matchLabels: {a: b}}")
        ],
        **{
            f"rbac.authorization.k8s.io/{version}/{kind}": [RULES]
            for version in ("v1alpha1", "v1beta1")
            for kind in ("Role", "ClusterRole")
        },
        **{
            f"rbac.authorization.k8s.io/{version}/{kind}": [
                f"{BINDING}[{{kind: User, name: a{more}}}]"
            ]
            for version, more in {
                "v1alpha1": ", apiVersion: rbac.authorization.k8s.io/v1alpha1",
                "v1beta1": "",
            }.items()
            for kind in ("RoleBinding", "ClusterRoleBinding")
        },
        **{f"scheduling.k8s.io/{v}/PriorityClass": ["value: 1"] for v in ("v1alpha1", "v1beta1")},
        **{f"storage.k8s.io/{v}/VolumeAttachment": [ATTACHMENT] for v in ("v1alpha1", "v1beta1")},
        "storage.k8s.io/v1beta1/StorageClass": ["provisioner: a"],
        "storage.k8s.io/v1beta1/CSIDriver": ["spec: {}"],
        "storage.k8s.io/v1beta1/CSINode": ["spec: {drivers: [{name: a, nodeID: a}]}"],
    },
    ("1.23.6", "1.23.6"): {
        "autoscaling/v2beta1/HorizontalPodAutoscaler": [
            f"spec: {{{SCALED}, {METRICS}}}",
            f"spec: {{{SCALED}}}",
        ],
        "autoscaling/v2beta2/HorizontalPodAutoscaler": [f"spec: {{{SCALED}}}"],
    },
    ("1.23.6", "1.29.4"): {
        **{f"flowcontrol.apiserver.k8s.io/{v}/FlowSchema": [FLOW] for v in ("v1beta1", "v1beta2")},
        **{
            f"flowcontrol.apiserver.k8s.io/{version}/PriorityLevelConfiguration": [
                LIMITED.format("assured", shares) for shares in (0, 7)
            ]
            for version in ("v1beta1", "v1beta2")
        },
        **{f"storage.k8s.io/{v}/CSIStorageCapacity": [CAPACITY] for v in ("v1alpha1", "v1beta1")},
    },
    ("1.29.4", "1.34.3"): {
        "flowcontrol.apiserver.k8s.io/v1beta3/FlowSchema": [FLOW],
        "flowcontrol.apiserver.k8s.io/v1beta3/PriorityLevelConfiguration": [
            *(LIMITED.format("nominal", shares) for shares in (0, 7)),
            "metadata: {name: a, annotations: {flowcontrol.k8s.io/v1beta3-preserve-zero-concurrency-shares: ''}}, "
            + LIMITED.format("nominal", 7),
        ],
        **{
            f"admissionregistration.k8s.io/{v}/ValidatingAdmissionPolicy": [ADMISSION_POLICY]
            for v in ("v1alpha1", "v1beta1")
        },
        "admissionregistration.k8s.io/v1alpha1/ValidatingAdmissionPolicyBinding": [
            ADMISSION_BINDING % ""
        ],
        "admissionregistration.k8s.io/v1beta1/ValidatingAdmissionPolicyBinding": [
            ADMISSION_BINDING % ", parameterNotFoundAction: Allow"
        ],
        **{
            f"authentication.k8s.io/{v}/SelfSubjectReview": ["metadata: {}"]
            for v in ("v1alpha1", "v1beta1")
        },
    },
    ("1.32.3", "1.34.3"): {
        "resource.k8s.io/v1alpha3/DeviceClass": ["spec: {}"],
        "resource.k8s.io/v1alpha3/ResourceClaim": [f"spec: {{{CLAIM}}}"],
        "resource.k8s.io/v1alpha3/ResourceClaimTemplate": [f"spec: {{spec: {{{CLAIM}}}}}"],
    },
    ("1.34.3", "1.34.3"): {
        "networking.k8s.io/v1beta1/ServiceCIDR": ["spec: {cidrs: [10.9.0.0/24]}"],
        "networking.k8s.io/v1beta1/IPAddress": [
            "metadata: {name: 10.9.0.9}, spec: {parentRef: {resource: a, name: a}}"
        ],
        **{
            f"storage.k8s.io/{v}/VolumeAttributesClass": ["driverName: a, parameters: {a: b}"]
            for v in ("v1alpha1", "v1beta1")
        },
        **{f"resource.k8s.io/{v}/DeviceClass": ["spec: {}"] for v in ("v1beta1", "v1beta2")},
        "resource.k8s.io/v1beta1/ResourceClaim": [
            f"spec: {{{CLAIM}}}",
            "spec: {devices: {requests: [{name: a, deviceClassName: '', firstAvailable: [{name: b, deviceClassName: c}]}]}}",
        ],
        "resource.k8s.io/v1beta1/ResourceClaimTemplate": [f"spec: {{spec: {{{CLAIM}}}}}"],
        "resource.k8s.io/v1beta1/ResourceSlice": [
            f"spec: {{{SLICE}, devices: [{{name: a, basic: {{attributes: {{a: {{int: 1}}}}}}}}]}}"
        ],
        "resource.k8s.io/v1beta2/ResourceClaim": ["spec: {}"],
        "resource.k8s.io/v1beta2/ResourceClaimTemplate": ["spec: {spec: {}}"],
        "resource.k8s.io/v1beta2/ResourceSlice": [f"spec: {{{SLICE}, devices: [{{name: a}}]}}"],
    },
}


def old(api, rest, name="a"):
    version, _, kind = api.rpartition("/")
    head = {"apiVersion": version, "kind": kind, "metadata": {"name": name}}
    return head | yaml.safe_load(f"{{{rest}}}")


OLD = {
    releases: [
        old(api, rest, f"n{n}-{m}")
        for n, (api, each) in enumerate(apis.items())
        for m, rest in enumerate(each)
    ]
    for releases, apis in _OLD.items()
}
