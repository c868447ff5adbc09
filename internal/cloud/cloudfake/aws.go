package cloudfake

import (
	"cmp"
	"fmt"
	"html"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// AWS fakes EC2, Auto Scaling and version 2 of the metadata service. It checks a signature's format, key and scope, but
// not its value.
var AWS = Kind{
	Name:  "aws",
	Zones: []string{"eu-west-1a", "eu-west-1b", "eu-west-1c", "us-east-2a"},
	ByTag: "aws://?tag=quorate-cluster=etcd", ByGroup: "aws://", Volumes: "quorate-cluster=etcd",
	Env: func(api, metadata string) []string {
		return []string{
			"AWS_ENDPOINT_URL=http://" + api, "AWS_EC2_METADATA_SERVICE_ENDPOINT=http://" + metadata, "AWS_EC2_METADATA_DISABLED=false",
			"AWS_CONFIG_FILE=/dev/null", "AWS_SHARED_CREDENTIALS_FILE=/dev/null", "AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=", "AWS_PROFILE=",
			"AWS_WEB_IDENTITY_TOKEN_FILE=", "AWS_CONTAINER_CREDENTIALS_FULL_URI=", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=",
		}
	},
	newAPIHandler:      func(c *Cloud) http.Handler { return http.HandlerFunc(c.serveAWS) },
	newMetadataHandler: newAWSMetadataHandler,
	devicePath: func(v Volume) string {
		return fmt.Sprintf("/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_vol%017d", v.Number)
	},
}

func awsID(prefix string, number int) string { return fmt.Sprintf("%s-%017d", prefix, number) }

func parseAWSNumber(prefix, id string) int {
	number, _ := strconv.Atoi(strings.TrimPrefix(id, prefix+"-"))
	return number
}

func awsRegion(zone string) string { return zone[:len(zone)-1] }

func newAWSMetadataHandler(c *Cloud, machine int) http.Handler {
	const ttlHeader = "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"
	sessionToken := fmt.Sprint("session-", machine)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut && r.URL.Path == "/latest/api/token" && r.Header.Get(ttlHeader) != "" {
			w.Header().Set(ttlHeader, r.Header.Get(ttlHeader))
			_, _ = w.Write([]byte(sessionToken))
			return
		}
		if r.Header.Get("X-Aws-Ec2-Metadata-Token") != sessionToken {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		m := c.findMachine(machine)
		formatTime := func(t time.Time) string { return t.UTC().Format(time.RFC3339) }
		serveMetadataItem(w, r, map[string]string{
			"/latest/dynamic/instance-identity/document": fmt.Sprintf(`{"instanceId":%q,"availabilityZone":%q,"region":%q,"privateIp":%q}`,
				awsID("i", m.Number), m.Zone, awsRegion(m.Zone), m.Addr),
			"/latest/meta-data/iam/security-credentials/": "etcd",
			"/latest/meta-data/iam/security-credentials/etcd": fmt.Sprintf(`{"Code":"Success","AccessKeyId":"ASIALAB","SecretAccessKey":"secret","Token":%q,"Expiration":%q}`,
				Token, formatTime(time.Now().Add(6*time.Hour))),
			"/latest/meta-data/autoscaling/target-lifecycle-state": stringIf(!m.Foreign, cmp.Or(stringIf(m.terminating, "Terminated"), "InService")),
			"/latest/meta-data/spot/instance-action": stringIf(!m.preemptedAt.IsZero(),
				fmt.Sprintf(`{"action":"terminate","time":%q}`, formatTime(m.preemptedAt.Add(2*time.Minute)))),
		})
	})
}

var awsSignaturePattern = regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=ASIALAB/\d{8}/([\w-]+)/(\w+)/aws4_request, SignedHeaders=\S+, Signature=[0-9a-f]{64}$`)

// awsCall is one request in the query protocol.
type awsCall struct {
	*Cloud
	w               http.ResponseWriter
	r               *http.Request
	region, service string
}

func (c *Cloud) serveAWS(w http.ResponseWriter, r *http.Request) {
	call := awsCall{Cloud: c, w: w, r: r}
	if scope := awsSignaturePattern.FindStringSubmatch(r.Header.Get("Authorization")); scope != nil {
		call.region, call.service = scope[1], scope[2]
	}
	action := call.service + ":" + r.PostFormValue("Action")
	handle := map[string]func(){
		"ec2:DescribeInstances": call.describeInstances, "ec2:DescribeVolumes": call.describeVolumes,
		"ec2:AttachVolume": call.attachVolume, "ec2:DetachVolume": call.detachVolume, "ec2:CreateTags": call.createTags,
		"autoscaling:DescribeAutoScalingGroups": call.describeGroups, "autoscaling:DescribeLifecycleHooks": call.describeHooks,
		"autoscaling:CompleteLifecycleAction": call.completeHook,
	}[action]
	isEC2 := call.service == "ec2"
	switch status := c.checkRequest(call.region != "" && r.Header.Get("X-Amz-Security-Token") == Token, action); {
	case status == http.StatusUnauthorized:
		call.writeError(status, "AuthFailure", "The credentials could not be validated")
	case status == http.StatusTooManyRequests && isEC2:
		call.writeError(http.StatusServiceUnavailable, "RequestLimitExceeded", "Request limit exceeded.")
	case status == http.StatusTooManyRequests:
		call.writeError(http.StatusBadRequest, "Throttling", "Rate exceeded")
	case status == http.StatusForbidden && isEC2:
		call.writeError(status, "UnauthorizedOperation", fmt.Sprint("You are not authorized to perform this operation. Encoded authorization failure message: ", rand.Int()))
	case status == http.StatusForbidden:
		call.writeError(status, "AccessDenied", "The role is not authorized to perform this operation")
	case status != 0:
		call.writeError(status, "Unavailable", "The server is overloaded")
	case handle == nil:
		call.writeError(http.StatusBadRequest, "InvalidAction", "The action is not valid for this web service")
	default:
		handle()
	}
}

// xmlElement wraps content, which must already be XML, in an element called name.
func xmlElement(name string, content ...string) string {
	return "<" + name + ">" + strings.Join(content, "") + "</" + name + ">"
}

func (a awsCall) writeError(status int, code, message string) {
	cause, id := xmlElement("Error", xmlElement("Code", code), xmlElement("Message", html.EscapeString(message))), fmt.Sprint(rand.Int())
	a.w.WriteHeader(status)
	if a.service == "autoscaling" {
		fmt.Fprint(a.w, xmlElement("ErrorResponse", cause, xmlElement("RequestId", id)))
	} else {
		fmt.Fprint(a.w, xmlElement("Response", xmlElement("Errors", cause), xmlElement("RequestID", id)))
	}
}

func (a awsCall) writeBadRequest(code, message string) {
	a.writeError(http.StatusBadRequest, code, message)
}

func (a awsCall) writeResponse(content ...string) {
	action := a.r.PostFormValue("Action")
	if a.service == "autoscaling" {
		content = []string{xmlElement(action+"Result", content...)}
	}
	if !strings.HasPrefix(action, "Describe") {
		a.w.Header().Set(mutationHeader, "yes")
	}
	fmt.Fprint(a.w, xmlElement(action+"Response", content...))
}

// readListParameter returns the form values name.1, name.2 and so on.
func (a awsCall) readListParameter(name string) (values []string) {
	for i := 1; a.r.PostForm.Has(fmt.Sprint(name, ".", i)); i++ {
		values = append(values, a.r.PostFormValue(fmt.Sprint(name, ".", i)))
	}
	return values
}

// matchesFilter reports whether a resource with attributes passes all of the request's filters.
func (a awsCall) matchesFilter(attributes map[string]string) bool {
	for i := 1; a.r.PostForm.Has(fmt.Sprintf("Filter.%d.Name", i)); i++ {
		value := attributes[a.r.PostFormValue(fmt.Sprintf("Filter.%d.Name", i))]
		if value == "" || !slices.Contains(a.readListParameter(fmt.Sprintf("Filter.%d.Value", i)), value) {
			return false
		}
	}
	return true
}

func (a awsCall) writePage(set string, items []string) {
	page, next := paginate(items, a.r.PostFormValue("NextToken"))
	a.writeResponse(xmlElement(set, page...), stringIf(next != "", xmlElement("nextToken", next)))
}

func formatAWSTags(attributes map[string]string) string {
	var tags []string
	for name, value := range attributes {
		if key, ok := strings.CutPrefix(name, "tag:"); ok && value != "" {
			tags = append(tags, xmlElement("item", xmlElement("key", key), xmlElement("value", value)))
		}
	}
	return xmlElement("tagSet", tags...)
}

func (a awsCall) describeInstances() {
	var items []string
	for _, m := range a.buildVisibleInventory(a.r).machines {
		// A terminated instance soon loses its tags and its address.
		tagged := !m.Foreign && m.State != Terminated
		attributes := map[string]string{
			"instance-id": awsID("i", m.Number), "tag:" + tagKey: stringIf(tagged, tagValue), "tag:aws:autoscaling:groupName": stringIf(tagged, Group),
		}
		if awsRegion(m.Zone) == a.region && a.matchesFilter(attributes) {
			state := map[State]string{Running: "running", Stopped: "stopped", Terminated: "terminated"}[m.State]
			items = append(items, xmlElement("item", xmlElement("instancesSet", xmlElement("item",
				xmlElement("instanceId", awsID("i", m.Number)), xmlElement("instanceState", xmlElement("name", state)),
				xmlElement("placement", xmlElement("availabilityZone", m.Zone)), formatAWSTags(attributes),
				stringIf(m.State != Terminated, xmlElement("privateIpAddress", m.Addr.String()))))))
		}
	}
	a.writePage("reservationSet", items)
}

func (a awsCall) describeVolumes() {
	var items []string
	for _, v := range a.buildVisibleInventory(a.r).volumes {
		attributes := map[string]string{"availability-zone": v.Zone, "tag:" + tagKey: stringIf(!v.Foreign, tagValue), "tag:quorate-used": stringIf(v.Used, "true")}
		if awsRegion(v.Zone) == a.region && a.matchesFilter(attributes) {
			attachment := xmlElement("item", xmlElement("instanceId", awsID("i", v.AttachedTo)), xmlElement("device", v.deviceName),
				xmlElement("status", cmp.Or(stringIf(v.detaching, "detaching"), stringIf(v.pending, "attaching"), "attached")))
			items = append(items, xmlElement("item",
				xmlElement("volumeId", awsID("vol", v.Number)), xmlElement("availabilityZone", v.Zone), xmlElement("snapshotId"),
				xmlElement("status", cmp.Or(stringIf(v.AttachedTo != 0, "in-use"), "available")), xmlElement("encrypted", "true"),
				xmlElement("multiAttachEnabled", strconv.FormatBool(v.Shared)),
				xmlElement("attachmentSet", stringIf(v.AttachedTo != 0, attachment)), formatAWSTags(attributes)))
		}
	}
	a.writePage("volumeSet", items)
}

// lookUpVolume returns the volume whose ID is in the form value parameter. If there is none, it writes an error
// response and returns nil.
func (a awsCall) lookUpVolume(parameter string) *Volume {
	v := a.findVolume(parseAWSNumber("vol", a.r.PostFormValue(parameter)))
	if v == nil || awsRegion(v.Zone) != a.region {
		a.writeBadRequest("InvalidVolume.NotFound", "The volume does not exist.")
		return nil
	}
	return v
}

func (a awsCall) attachVolume() {
	m, deviceName := a.findMachine(parseAWSNumber("i", a.r.PostFormValue("InstanceId"))), a.r.PostFormValue("Device")
	switch v := a.lookUpVolume("VolumeId"); {
	case v == nil:
	case m == nil || m.State == Terminated:
		a.writeBadRequest("InvalidInstanceID.NotFound", "The instance ID does not exist")
	case v.Zone != m.Zone:
		a.writeBadRequest("InvalidVolume.ZoneMismatch", "The volume is not in the same availability zone as the instance")
	case v.AttachedTo != 0:
		a.writeBadRequest("VolumeInUse", awsID("vol", v.Number)+" is already attached to an instance")
	case !strings.HasPrefix(deviceName, "/dev/sd") || slices.ContainsFunc(a.volumes, func(v Volume) bool { return v.AttachedTo == m.Number && v.deviceName == deviceName }):
		a.writeBadRequest("InvalidParameterValue", "The attachment point is invalid or already in use")
	default:
		a.attach(v, m.Number, deviceName)
		a.writeResponse(xmlElement("status", "attaching"))
	}
}

func (a awsCall) detachVolume() {
	switch v := a.lookUpVolume("VolumeId"); {
	case v == nil:
	case a.r.PostForm.Has("Force") || !a.r.PostForm.Has("InstanceId"):
		a.writeBadRequest("UnsupportedOperation", "EC2 would accept this request, and could detach the volume from a running member")
	case v.AttachedTo == 0 || v.pending:
		a.writeBadRequest("IncorrectState", "The volume is not in the 'attached' state")
	case v.AttachedTo != parseAWSNumber("i", a.r.PostFormValue("InstanceId")):
		a.writeBadRequest("InvalidAttachment.NotFound", "The volume is not attached to that instance")
	default:
		a.detach(v)
		a.writeResponse(xmlElement("status", "detaching"))
	}
}

func (a awsCall) createTags() {
	if v := a.lookUpVolume("ResourceId.1"); v != nil {
		v.Used = v.Used || a.r.PostFormValue("Tag.1.Key") == "quorate-used"
		a.writeResponse(xmlElement("return", "true"))
	}
}

func (a awsCall) describeGroups() {
	var members []string
	for _, m := range a.machines {
		if !m.Foreign && m.State != Terminated && awsRegion(m.Zone) == a.region {
			state := cmp.Or(stringIf(len(m.hooks) > 0, "Terminating:Wait"), stringIf(m.hooks != nil, "Terminating:Proceed"), stringIf(m.terminating, "Terminating"), "InService")
			members = append(members, xmlElement("member", xmlElement("InstanceId", awsID("i", m.Number)), xmlElement("LifecycleState", state)))
		}
	}
	group := xmlElement("member", xmlElement("AutoScalingGroupName", Group), xmlElement("DesiredCapacity", strconv.Itoa(a.desired)), xmlElement("Instances", members...))
	a.writeResponse(xmlElement("AutoScalingGroups", stringIf(slices.Contains(a.readListParameter("AutoScalingGroupNames.member"), Group), group)))
}

func (a awsCall) describeHooks() {
	hookElement := func(name, transition string) string {
		return xmlElement("member", xmlElement("LifecycleHookName", name), xmlElement("LifecycleTransition", "autoscaling:EC2_INSTANCE_"+transition))
	}
	if a.r.PostFormValue("AutoScalingGroupName") != Group {
		a.writeBadRequest("ValidationError", "Group not found")
		return
	}
	a.writeResponse(xmlElement("LifecycleHooks", hookElement("quorate-arrive", "LAUNCHING"), hookElement(UnrelatedHook, "TERMINATING"), hookElement(Hook, "TERMINATING")))
}

func (a awsCall) completeHook() {
	m, hook := a.findMachine(parseAWSNumber("i", a.r.PostFormValue("InstanceId"))), a.r.PostFormValue("LifecycleHookName")
	switch {
	case a.r.PostFormValue("AutoScalingGroupName") != Group || !slices.Contains([]string{"CONTINUE", "ABANDON"}, a.r.PostFormValue("LifecycleActionResult")):
		a.writeBadRequest("ValidationError", "The group or the result is not valid")
	case m == nil || !slices.Contains(m.hooks, hook):
		a.writeBadRequest("ValidationError", "No active Lifecycle Action found with instance ID "+a.r.PostFormValue("InstanceId"))
	default:
		m.hooks = slices.DeleteFunc(slices.Clone(m.hooks), func(name string) bool { return name == hook })
		a.writeResponse()
	}
}
