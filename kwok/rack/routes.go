package rack

import (
	"net/http"
	"strings"
)

type route struct {
	operation, method string
	// path has at most one parameter, written as *.
	path    string
	status  int
	need    Role
	handler func(*call) (any, error)
}

var routes = []route{
	get("ping", "/v1/ping", ping),
	get("current_user_view", "/v1/me", viewCurrentUser),
	get("current_user_access_token_list", "/v1/me/access-tokens", listTokens),
	get("current_user_groups", "/v1/me/groups", listUserGroups),
	get("current_user_ssh_key_list", "/v1/me/ssh-keys", listSSHKeys),
	get("policy_view", "/v1/policy", viewSiloPolicy),
	get("project_view", "/v1/projects/*", viewProject),
	get("project_policy_view", "/v1/projects/*/policy", viewProjectPolicy),
	get("utilization_view", "/v1/utilization", viewUtilization),

	get("instance_list", "/v1/instances", listInstances),
	create("instance_create", "/v1/instances", createInstance),
	get("instance_view", "/v1/instances/*", viewInstance),
	remove("instance_delete", "/v1/instances/*", deleteInstance),
	act("instance_start", "/v1/instances/*/start", instanceAction((*lifecycle).start)),
	act("instance_stop", "/v1/instances/*/stop", instanceAction((*lifecycle).stop)),
	act("instance_reboot", "/v1/instances/*/reboot", instanceAction((*lifecycle).reboot)),
	get("instance_disk_list", "/v1/instances/*/disks", listInstanceDisks),
	act("instance_disk_attach", "/v1/instances/*/disks/attach", attachDisk),
	act("instance_disk_detach", "/v1/instances/*/disks/detach", detachDisk),
	get("instance_external_ip_list", "/v1/instances/*/external-ips", listExternalIPs),
	get("instance_external_subnet_list", "/v1/instances/*/external-subnets", listInstanceSubnets),
	get("instance_serial_console", "/v1/instances/*/serial-console", viewConsole),
	get("instance_network_interface_list", "/v1/network-interfaces", listInstanceNICs),

	get("disk_list", "/v1/disks", listDisks),
	create("disk_create", "/v1/disks", createDisk),
	get("disk_view", "/v1/disks/*", viewDisk),
	remove("disk_delete", "/v1/disks/*", deleteDisk),
	get("image_list", "/v1/images", listImages),
	get("image_view", "/v1/images/*", viewImage),
	get("snapshot_list", "/v1/snapshots", listSnapshots),
	create("snapshot_create", "/v1/snapshots", createSnapshot),
	get("snapshot_view", "/v1/snapshots/*", viewSnapshot),
	remove("snapshot_delete", "/v1/snapshots/*", deleteSnapshot),

	get("anti_affinity_group_list", "/v1/anti-affinity-groups", listGroups),
	create("anti_affinity_group_create", "/v1/anti-affinity-groups", createGroup),
	get("anti_affinity_group_view", "/v1/anti-affinity-groups/*", viewGroup),
	remove("anti_affinity_group_delete", "/v1/anti-affinity-groups/*", deleteGroup),
	get("anti_affinity_group_member_list", "/v1/anti-affinity-groups/*/members", listGroupMembers),

	get("vpc_list", "/v1/vpcs", listVPCs),
	get("vpc_view", "/v1/vpcs/*", viewVPC),
	get("vpc_subnet_list", "/v1/vpc-subnets", listSubnets),
	get("vpc_subnet_view", "/v1/vpc-subnets/*", viewSubnet),
	get("vpc_subnet_list_network_interfaces", "/v1/vpc-subnets/*/network-interfaces", listSubnetNICs),
	get("vpc_firewall_rules_view", "/v1/vpc-firewall-rules", viewFirewall),
	{"vpc_firewall_rules_update", http.MethodPut, "/v1/vpc-firewall-rules", http.StatusOK, Collaborator, updateFirewall},

	get("ip_pool_list", "/v1/ip-pools", listPools),
	get("ip_pool_view", "/v1/ip-pools/*", viewPool),
	get("floating_ip_list", "/v1/floating-ips", listFloatingIPs),
	create("floating_ip_create", "/v1/floating-ips", createFloatingIP),
	get("floating_ip_view", "/v1/floating-ips/*", viewFloatingIP),
	{"floating_ip_update", http.MethodPut, "/v1/floating-ips/*", http.StatusOK, LimitedCollaborator, updateFloatingIP},
	remove("floating_ip_delete", "/v1/floating-ips/*", deleteFloatingIP),
	act("floating_ip_attach", "/v1/floating-ips/*/attach", attachFloatingIP),
	act("floating_ip_detach", "/v1/floating-ips/*/detach", detachFloatingIP),

	get("subnet_pool_list", "/v1/subnet-pools", listSubnetPools),
	get("subnet_pool_view", "/v1/subnet-pools/*", viewSubnetPool),
	get("external_subnet_list", "/v1/external-subnets", listExternalSubnets),
	create("external_subnet_create", "/v1/external-subnets", createExternalSubnet),
	get("external_subnet_view", "/v1/external-subnets/*", viewExternalSubnet),
	{"external_subnet_update", http.MethodPut, "/v1/external-subnets/*", http.StatusOK, LimitedCollaborator, updateExternalSubnet},
	remove("external_subnet_delete", "/v1/external-subnets/*", deleteExternalSubnet),
	act("external_subnet_attach", "/v1/external-subnets/*/attach", attachExternalSubnet),
	act("external_subnet_detach", "/v1/external-subnets/*/detach", detachExternalSubnet),

	get("sled_list", "/v1/system/hardware/sleds", listSleds),
	get("sled_instance_list", "/v1/system/hardware/sleds/*/instances", listSledInstances),
}

func get(operation, path string, handler func(*call) (any, error)) route {
	return route{operation, http.MethodGet, path, http.StatusOK, Viewer, handler}
}

func create(operation, path string, handler func(*call) (any, error)) route {
	return route{operation, http.MethodPost, path, http.StatusCreated, LimitedCollaborator, handler}
}

func act(operation, path string, handler func(*call) (any, error)) route {
	return route{operation, http.MethodPost, path, http.StatusAccepted, LimitedCollaborator, handler}
}

func remove(operation, path string, handler func(*call) error) route {
	noContent := func(c *call) (any, error) { return nil, handler(c) }
	return route{operation, http.MethodDelete, path, http.StatusNoContent, LimitedCollaborator, noContent}
}

// findRoute returns the route and its path parameter. A request that fits none gets one that refuses it.
func findRoute(method, path string) (route, string) {
	status := http.StatusNotFound
	for _, rt := range routes {
		param, ok := rt.match(path)
		if ok && rt.method == method {
			return rt, param
		}
		if ok {
			status = http.StatusMethodNotAllowed
		}
	}
	return route{operation: "unknown", method: method, handler: func(*call) (any, error) { return nil, statusError(status) }}, ""
}

func (rt route) match(path string) (param string, ok bool) {
	prefix, suffix, hasParam := strings.Cut(rt.path, "*")
	if !hasParam {
		return "", path == rt.path
	}
	param, hasPrefix := strings.CutPrefix(path, prefix)
	param, hasSuffix := strings.CutSuffix(param, suffix)
	return param, hasPrefix && hasSuffix && param != "" && !strings.Contains(param, "/")
}

func (rt route) needsToken() bool { return rt.operation != "ping" && rt.operation != "unknown" }
