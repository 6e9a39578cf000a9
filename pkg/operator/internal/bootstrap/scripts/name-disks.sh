# name_disks links each disk as /dev/oxide/SERIAL. NVMe numbers can change with a boot, which also empties /dev.
name_disks() {
  udevadm settle
  mkdir -p /dev/oxide
  lsblk -dnpo NAME,SERIAL | while read -r disk serial; do
    case $serial in
      '' | *[!a-z0-9-]*) ;;
      *) ln -sf "$disk" "/dev/oxide/$serial" ;;
    esac
  done
}
name_disks
