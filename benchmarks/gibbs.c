/* The baseline for Potts sweeps: one site at a time, three labels, open borders. */
#include <math.h>
#include <stdint.h>

void sweep(int8_t *x, int side, double coupling, int sweeps) {
    uint64_t state = 88172645463325252u;
    for (; sweeps; sweeps--)
        for (int i = 0; i < side; i++)
            for (int j = 0; j < side; j++) {
                int8_t *site = x + i * side + j;
                int count[3] = {0};
                if (i) count[site[-side]]++;
                if (j) count[site[-1]]++;
                if (i + 1 < side) count[site[side]]++;
                if (j + 1 < side) count[site[1]]++;
                double cumulative[3], total = 0;
                for (int v = 0; v < 3; v++) cumulative[v] = total += exp(coupling * count[v]);
                state ^= state << 13, state ^= state >> 7, state ^= state << 17;
                double u = (state >> 11) * 0x1p-53 * total;
                *site = (u >= cumulative[0]) + (u >= cumulative[1]);
            }
}
