# The far end of the cable: an NFS server, and a sink for TCP and RDMA traffic.
ip address add 192.0.2.2/24 dev eth0
ip link set eth0 up
rdma link add rxe0 type rxe netdev eth0

install -d -m 700 -o 2001 -g 2001 /srv/home/alice
install -d -m 1777 /srv/scratch
printf '%s node(rw,async,no_subtree_check)\n' /srv/home /srv/scratch >/etc/exports
# A new server would make its clients wait 90 s for old ones to reclaim their files.
printf '[nfsd]\ngrace-time=10\n' >/etc/nfs.conf.d/quick.conf
systemctl start nfs-server
