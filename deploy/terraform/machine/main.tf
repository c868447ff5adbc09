# What a machine is on every cloud: the agent's configuration, its secrets, and the script that sets it up.
# It needs no provider.

terraform {
  required_version = ">= 1.11"
}

variable "settings" {
  description = "The agent's settings, by their flags' names. Null leaves one out."
  type        = map(string)

  validation {
    condition     = alltrue([for key in keys(var.settings) : can(regex("^[a-z][a-z0-9-]*$", key))])
    error_message = "A key of settings is a flag's name in lower case, with hyphens and no leading dashes, such as slot-name."
  }
}

variable "binary" {
  description = "Where to download quorate, and its SHA-256."
  type        = object({ url = string, sha256 = string })

  validation {
    condition     = can(regex("^https://[^\\s']+$", trimspace(var.binary.url)))
    error_message = "binary.url must be an https URL, with any space or ' written as %20 or %27."
  }
  validation {
    condition     = can(regex("^[0-9a-fA-F]{64}$", trimspace(var.binary.sha256)))
    error_message = "binary.sha256 must be the 64 hexadecimal digits that sha256sum prints for the binary."
  }
}

variable "pki_dir" {
  description = "The directory that `quorate init` made."
  type        = string

  validation {
    condition     = fileexists("${var.pki_dir}/ca.crt") && fileexists("${var.pki_dir}/peer-ca.crt")
    error_message = "pki_dir holds no ca.crt and peer-ca.crt: run `quorate init --pki DIR` first."
  }
}

variable "voters" {
  description = "The cluster's size."
  type        = number

  validation {
    condition     = contains([1, 3, 5, 7], var.voters)
    error_message = "size must be 1, 3, 5 or 7."
  }
}

variable "fixed" {
  description = "The calling module's inputs whose change would replace every machine, or cut new ones off from the old."
  type        = map(string)
}

variable "fetch_secrets" {
  description = "A shell command that prints the output `secrets` on the machine."
  type        = string
}

variable "secret_files" {
  description = "More secrets, by their paths under /etc/quorate."
  type        = map(string)
  default     = {}
  sensitive   = true
}

locals {
  given    = { for key, value in var.settings : key => value if value != null }
  tls      = lower(lookup(local.given, "insecure", "false")) != "true"
  settings = merge({ data-dir = "/var/lib/quorate" }, local.tls ? { pki = "/etc/quorate/pki" } : {}, local.given)
  config   = yamlencode(local.settings)
  fixed    = merge(var.fixed, { domain = local.settings.domain, volumes = contains(keys(local.settings), "volumes") ? "on" : "off" })

  # Agents that have the CA's key need no admin's key. No application's key ever goes to a machine.
  pki_files = setunion(
    fileset(var.pki_dir, "{format,ca.crt,ca.key,*-ca.crt,*-ca.key,server.crt,server.key,peer.crt,peer.key}"),
    fileexists("${var.pki_dir}/ca.key") ? [] : fileset(var.pki_dir, "client.{crt,key}"),
  )

  units = merge(
    {
      "/etc/systemd/system/quorate.service" = "quorate.service"
      "/etc/sysusers.d/quorate.conf"        = "quorate.sysusers"
    },
    contains(keys(local.settings), "volumes") ? { "/etc/systemd/system/quorate.service.d/volumes.conf" = "volumes.conf" } : {},
  )

  service = lookup(local.settings, "discovery-srv-name", "")
  suffix  = local.service == "" ? "" : "-${local.service}"
  ssl     = local.tls ? "-ssl" : ""
  pool    = lookup(local.settings, "pool-name", "etcd-server")
  labels = concat(
    [for slot in range(7) : format(lookup(local.settings, "slot-name", "etcd-%d"), slot)],
    [local.pool],
    [for prefix in ["", "_owner.", "_takeover."] : "${prefix}_quorate${local.suffix}"],
    [for service in ["_quorate", "_etcd-server${local.ssl}", "_etcd-client${local.ssl}"] : "${service}${local.suffix}._tcp"],
  )
}

# Remembers what the cluster was made with, and fails a plan that would lose its data. It does not hinder a destroy.
resource "terraform_data" "made_with" {
  input = { fixed = local.fixed, voters = var.voters }

  lifecycle {
    ignore_changes = [input]

    postcondition {
      condition     = self.input.fixed == local.fixed
      error_message = "The cluster was made with ${jsonencode(self.input.fixed)}, and would not survive ${jsonencode(local.fixed)}. Back it up, and restore into a new one."
    }
    postcondition {
      condition     = 2 * var.voters > self.input.voters
      error_message = "A size of ${var.voters} would end most of the ${self.input.voters} machines at once. See \"Changing a cluster\" in docs/clouds.md."
    }
  }
}

output "config" {
  description = "/etc/quorate/config.yaml."
  value       = local.config
}

output "script" {
  description = "The start-up script. It holds no secret."
  value = replace(templatefile("${path.module}/boot.sh.tftpl", {
    url           = trimspace(var.binary.url)
    sha256        = lower(trimspace(var.binary.sha256))
    fetch_secrets = var.fetch_secrets
    files = merge(
      { "/etc/quorate/config.yaml" = local.config },
      { for path_on_machine, name in local.units : path_on_machine => replace(file("${path.module}/../../systemd/${name}"), "\r\n", "\n") },
    )
  }), "\r\n", "\n")
}

output "secrets" {
  description = "One line a file: its path under /etc/quorate, and its content in base64."
  sensitive   = true
  value = join("", concat(
    [for name in local.pki_files : "pki/${name} ${filebase64("${var.pki_dir}/${name}")}\n"],
    [for name, content in var.secret_files : "${name} ${base64encode(content)}\n"],
  ))
}

output "secrets_version" {
  description = "A number that changes with the certificates."
  value       = parseint(substr(sha256(join("", [for name in local.pki_files : filesha256("${var.pki_dir}/${name}")])), 0, 7), 16)
}

output "record_names" {
  description = "Every name that the agents may write."
  value       = [for label in local.labels : lower("${label}.${local.settings.domain}")]
}

output "endpoints" {
  description = "What reaches the cluster, as --endpoints."
  value = (
    lower(lookup(local.settings, "dns-srv", "true")) == "false"
    ? "${local.pool}.${local.settings.domain}"
    : trimsuffix("srv://${local.settings.domain}/${local.service}", "/")
  )
}
