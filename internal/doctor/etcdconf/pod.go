package etcdconf

import (
	"path"
	"regexp"
	"slices"
	"strconv"
)

// pod holds the fields of a Pod manifest that determine how etcd starts.
type pod struct {
	Spec struct {
		Containers []container `yaml:"containers"`
		Volumes    []struct {
			Name     string `yaml:"name"`
			HostPath struct {
				Path string `yaml:"path"`
			} `yaml:"hostPath"`
		} `yaml:"volumes"`
	} `yaml:"spec"`
}

type container struct {
	Name    string   `yaml:"name"`
	Image   string   `yaml:"image"`
	Command []string `yaml:"command"`
	Args    []string `yaml:"args"`
	Env     []struct {
		Name      string    `yaml:"name"`
		Value     string    `yaml:"value"`
		ValueFrom *struct{} `yaml:"valueFrom"`
	} `yaml:"env"`
	EnvFrom      []struct{} `yaml:"envFrom"`
	VolumeMounts []struct {
		Name      string `yaml:"name"`
		MountPath string `yaml:"mountPath"`
		SubPath   string `yaml:"subPath"`
	} `yaml:"volumeMounts"`
}

var imageTag = regexp.MustCompile(`(?:^|/)etcd:v?3\.(\d\d?)\b`)

var podReference = regexp.MustCompile(`\$\$|\$\([A-Z_][A-Z0-9_]*\)`)

func (d document) parsePodInvocation() (*invocation, *Error) {
	var p pod
	if err := d.decode(&p); err != nil {
		return nil, err
	}
	containers := p.Spec.Containers
	i := slices.IndexFunc(containers, func(c container) bool { return c.Name == "etcd" })
	if i < 0 {
		i = slices.IndexFunc(containers, func(c container) bool { return etcdProgram.MatchString(path.Base(c.Image)) })
	}
	if i < 0 {
		return nil, d.findPosition("kind").errorf("no container of this Pod is named etcd or has an etcd image")
	}
	c, l := containers[i], newInvocation()
	l.mounts = p.mapHostMounts(c)
	if tag := imageTag.FindStringSubmatch(c.Image); tag != nil {
		l.minor, _ = strconv.Atoi(tag[1]) // The match is one or two digits.
	}
	if len(c.EnvFrom) > 0 {
		l.unreadSource = "envFrom"
	}
	for j, variable := range c.Env {
		if variable.ValueFrom != nil {
			variable.Value = unknownValue
		}
		value := l.substituteVariables(podReference, word{variable.Value, d.findPosition("spec.containers[%d].env[%d].name", i, j)})
		if err := l.setVariable(variable.Name, value); err != nil {
			return nil, err
		}
	}
	var command []word
	if len(c.Command) == 0 && (len(c.Args) == 0 || path.Base(c.Args[0]) != "etcd") {
		command = []word{{text: "etcd"}}
	}
	addArgs := func(key string, texts []string) {
		for j, text := range texts {
			command = append(command, l.substituteVariables(podReference, word{text, d.findPosition("spec.containers[%d].%s[%d]", i, key, j)}))
		}
	}
	addArgs("command", c.Command)
	addArgs("args", c.Args)
	if err := l.parseCommand(command); err != nil {
		return nil, err
	}
	if !l.started {
		l.unreadSource = command[0].text
	}
	return l, nil
}

func (p pod) mapHostMounts(c container) map[string]string {
	volumes, mounts := map[string]string{}, map[string]string{}
	for _, volume := range p.Spec.Volumes {
		volumes[volume.Name] = volume.HostPath.Path
	}
	for _, mount := range c.VolumeMounts {
		if host := volumes[mount.Name]; host != "" {
			mounts[path.Clean(mount.MountPath)] = path.Join(host, mount.SubPath)
		}
	}
	return mounts
}
