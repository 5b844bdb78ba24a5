from tardis_condor.cli import main

if __name__ == "__main__":
    main(prog_name="tardis-condor")
