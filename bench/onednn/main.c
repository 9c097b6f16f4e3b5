#include "program.h"

static const char help[] = "usage: versus_onednn [OPTION]... [FILTER]...\n\n"
                           "`isobit bench`, with two more columns: oneDNN's time, and its ratio to Isobit's.\n";

static bool make_peer(fixture *t, const job *on, timed_call *peer) {
    return on->norm     ? make_norm_peer(t, on->norm, peer)
           : on->linear ? make_linear_peer(t, on->linear, peer)
           : on->lrn    ? make_lrn_peer(t, on->lrn, peer)
                        : on->network && make_network_peer(t, on->network, peer);
}

int main(int count, char **arguments) {
    const request given = parse_request(count, arguments, "dtqWbljh", help);
    return run_workloads(&given, make_peer);
}
