# Builds a box of water with GROMACS, relaxes it, and simulates it.
set -e
printf '#include "oplsaa.ff/forcefield.itp"\n#include "oplsaa.ff/spce.itp"\n[ system ]\nwater\n[ molecules ]\n' >topol.top
cutoffs='rcoulomb = 0.8\nrvdw = 0.8\ncoulombtype = PME\n'
printf "${cutoffs}integrator = steep\nnsteps = 50\n" >relax.mdp
printf "${cutoffs}integrator = md\nnsteps = 4000\ndt = 0.002\ngen-vel = yes\ngen-seed = 7\n" >md.mdp
gmx solvate -cs spc216.gro -box 2 2 2 -o water.gro -p topol.top
gmx grompp -f relax.mdp -c water.gro -o relax.tpr
gmx mdrun -v -nt 1 -deffnm relax
gmx grompp -f md.mdp -c relax.gro -o md.tpr
gmx mdrun -v -nt 1 -deffnm md
